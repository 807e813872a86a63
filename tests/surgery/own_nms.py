"""Detectors that end in their own NonMaxSuppression, in the forms that exporters write."""

import numpy as np

from tests.graphs import parse, run
from tests.surgery.passes import ints

BOXES = 40
HEAD = "bb = Slice(pred, i0, i4, i2) ss = Slice(pred, i4, i7, i2)"
FIRST = f"""{HEAD} b = Gather(bb, z) s = Gather(ss, z) sc = ReduceMax<axes=[1], keepdims=0>(s)
    cl = ArgMax<axis=1>(s) clf = Cast<to=1>(cl) sc2 = Unsqueeze(sc, i1) s3 = Unsqueeze(sc, i01)"""
SHIFTED = "off = Mul(clf, far) nb = Add(b, off) b3 = Unsqueeze(nb, i0)"
PICK = "sel = NonMaxSuppression(b3, s3, most, iou, low) idx = Gather<axis=1>(sel, two)"
ROWS = "all = Concat<axis=1>(b, sc2, clf) y = Gather(all, idx)"
EVERY_CLASS = """t = Transpose<perm=[0,2,1]>(ss) sel = NonMaxSuppression{}({}, t, most, iou, low)
    at = Gather<axis=1>(sel, i02) v = GatherND(t, sel) v2 = Unsqueeze(v, i1)
    c = Gather<axis=1>(sel, i1) cf = Cast<to=1>(c)"""
PLAIN = f"{HEAD} {EVERY_CLASS.format('', 'bb')} g = GatherND(bb, at)"
SIZES = "lo = Slice(bb, i0, i2, i2) hi = Slice(bb, i2, i4, i2) wh = Sub(hi, lo)"
CENTRES = f"{HEAD} {SIZES} mid = Mean(lo, hi) cb = Concat<axis=2>(mid, wh)"
FILTERED = f"""{HEAD} b0 = Gather(bb, z) s = Gather(ss, z) sc0 = ReduceMax<axes=[1], keepdims=0>(s)
    cl0 = ArgMax<axis=1>(s) high = Greater(sc0, low) nz = NonZero(high) rows = Transpose(nz) b = GatherND(b0, rows)
    sc = GatherND(sc0, rows) cl = GatherND(cl0, rows) clf = Cast<to=1>(cl) sc2 = Unsqueeze(sc, i1)"""


def of_class(c):
    """As torchvision's SSD: the best four boxes among those above the threshold."""
    return f"""a_{c} = Gather<axis=1>(s, {c}) m_{c} = Greater(a_{c}, low) f_{c} = Compress(a_{c}, m_{c})
        g_{c} = Compress<axis=0>(b0, m_{c}) n_{c} = Shape(f_{c}) k_{c} = Min(n_{c}, i4)
        s_{c}, i_{c} = TopK(f_{c}, k_{c}) b_{c} = Gather(g_{c}, i_{c}) l_{c} = Cast<to=1>({c})
        r_{c} = Concat<axis=0>(k_{c}, i1) c_{c} = Expand(l_{c}, r_{c})"""


def as_is(y):
    return y


def from_centres(y):
    return np.concatenate([y[:, :2] - y[:, 2:4] / 2, y[:, :2] + y[:, 2:4] / 2, y[:, 4:]], axis=1)


#: The nodes, and how the model's `y` becomes rows of corners, score and class.
FORMS = {
    "class offsets": (f"{FIRST} {SHIFTED} {PICK} {ROWS}", as_is),
    "labels gathered afterwards": (f"{FIRST} b3 = Unsqueeze(b, i0) {PICK} {ROWS}", as_is),
    "y and x swapped": (f"{FIRST} yx = Gather<axis=1>(b, swap) b3 = Unsqueeze(yx, i0) {PICK} {ROWS}", as_is),
    "every class": (f"{PLAIN} y = Concat<axis=1>(g, v2, cf)", as_is),
    "rescaled and clipped": (
        f"{PLAIN} m = Sub(g, pad) r = Div(m, gain) k = Clip(r, least, far) y = Concat<axis=1>(cf, v2, k)",
        lambda y: y[:, [2, 3, 4, 5, 1, 0]],
    ),
    "centres": (
        f"""{CENTRES} {EVERY_CLASS.format("<center_point_box=1>", "cb")} g = GatherND(cb, at)
        y = Concat<axis=1>(g, v2, cf)""",
        from_centres,
    ),
    "corner and size": (
        f"{PLAIN} {SIZES} cs = Concat<axis=2>(lo, wh) h = GatherND(cs, at) y = Concat<axis=1>(h, v2, cf)",
        lambda y: np.concatenate([y[:, :2], y[:, :2] + y[:, 2:4], y[:, 4:]], axis=1),
    ),
    "logits": (f"{PLAIN} p = Sigmoid(v2) y = Concat<axis=1>(g, p, cf)", as_is),
    "YOLOv7": (
        f"""{HEAD} m = ReduceMax<axes=[2]>(ss) cl = ArgMax<axis=2>(ss) clf = Cast<to=1>(cl) off = Mul(clf, far)
        nb = Add(bb, off) t = Transpose<perm=[0,2,1]>(m) sel = NonMaxSuppression(nb, t, most, iou, low)
        at = Gather<axis=1>(sel, i02) all = Concat<axis=2>(bb, clf, m) g = GatherND(all, at)
        n = Gather<axis=1>(sel, i0) nf = Cast<to=1>(n) y = Concat<axis=1>(nf, g)""",
        lambda y: y[:, [1, 2, 3, 4, 6, 5]],
    ),
    "batched_nms": (
        f"""{FILTERED} n = Size(b) none = Equal(n, z) idx = If(none) <
        then_branch = empty () => (int64[?] nothing) {{ nothing = Slice(i0, i0, i0) }},
        else_branch = some () => (int64[?] keep) {{ top = ReduceMax<keepdims=0>(b) off = Mul(clf, top) nb = Add(b, off)
            b3 = Unsqueeze(nb, i0) s3 = Unsqueeze(sc, i01) sel = NonMaxSuppression(b3, s3, endless, iou)
            keep = Gather<axis=1>(sel, two) }}> {ROWS}""",
        as_is,
    ),
    "sorted, cut and padded": (
        f"""{FILTERED} x = Concat<axis=1>(b, sc2, clf) n = Shape(sc) best, order = TopK(sc, n) o = Gather(x, order)
        ob = Slice(o, i0, i4, i1) b3 = Unsqueeze(ob, i0) s3 = Unsqueeze(best, i01)
        sel = NonMaxSuppression(b3, s3, endless, iou) idx = Gather<axis=1>(sel, two) few = Slice(idx, i0, i7)
        d = Gather(o, few) m = Shape(few) spare = Sub(i7, m) pads = Concat<axis=0>(i0, i0, spare, i0)
        y = Pad(d, pads)""",
        lambda y: y[y[:, 4] > 0],
    ),
    "a filter for each class": (
        f"""{HEAD} b0 = Gather(bb, z) s = Gather(ss, z) {of_class("z")} {of_class("two")}
        b = Concat<axis=0>(b_z, b_two) sc = Concat<axis=0>(s_z, s_two) clf = Concat<axis=0>(c_z, c_two)
        sc2 = Unsqueeze(sc, i1) s3 = Unsqueeze(sc, i01) {SHIFTED} sel = NonMaxSuppression(b3, s3, endless, iou)
        idx = Gather<axis=1>(sel, two) {ROWS}""",
        as_is,
    ),
    "threshold afterwards": (
        f"""{FIRST} {SHIFTED} sel = NonMaxSuppression(b3, s3, endless, iou) kept = Gather<axis=1>(sel, two)
        ks = Gather(sc, kept) high = Greater(ks, low) idx = Compress(kept, high) {ROWS}""",
        as_is,
    ),
}


def detector(body, batch=1, outputs="float[?,?] y", count=BOXES, **changes):
    constants = {
        **{f"i{digits}": ints(*map(int, digits)) for digits in ("0", "1", "2", "4", "7", "01", "02")},
        **{
            "z": np.int64(0),
            "two": np.int64(2),
            "swap": ints(1, 0, 3, 2),
            "most": ints(10),
            "endless": ints(2**63 - 1),
        },
        **{"iou": np.float32([0.3]), "low": np.float32([0.4]), "far": np.float32(700), "least": np.float32(0)},
        **{"pad": np.float32([20, 0, 20, 0]), "gain": np.float32([0.5, 0.4, 0.5, 0.4])},
    }
    return parse(f"g (float[{batch},{count},7] pred) => ({outputs}) {{ {body} }}", **constants | changes)


def predictions(images, count=BOXES):
    """Crowded boxes with three scores each. The second image has no detection."""
    rng = np.random.default_rng(0)
    corner = rng.uniform(0, 200, (images, count, 2))
    scores = rng.random((images, count, 3)) ** 4 * (np.arange(images) != 1)[:, None, None]
    return np.concatenate([corner, corner + rng.uniform(80, 200, corner.shape), scores], axis=2, dtype=np.float32)


def assert_same_detections(outputs, model, pred, as_rows=as_is):
    """Against the model itself, one image at a time."""
    assert outputs["num_detections"].max() > 2
    for image, (count,) in enumerate(outputs["num_detections"]):
        wanted = as_rows(run(model, pred=pred[[image]])["y"])
        columns = [outputs[f"detection_{part}"][image, :count] for part in ("boxes", "scores", "classes")]
        np.testing.assert_allclose(np.column_stack(columns), wanted[np.argsort(-wanted[:, 4])], rtol=1e-5, atol=1e-4)
