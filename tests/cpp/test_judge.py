"""The C++ judge gives the Python one's verdicts, on seeded outputs that are damaged to about the limits."""

import hashlib
import re

import numpy as np
import pytest

from tests.bundle.editing import editing
from trt_pipeline.bundle.golden import read_case
from trt_pipeline.oracle.nms import pairwise_iou
from trt_pipeline.records.comparison import Criteria, DetectionOutputs, DetectionTolerance, OutputKind, Tolerance
from trt_pipeline.tasks.context import MARGINS, QUERIES, context_name, is_context
from trt_pipeline.tasks.outputs import compare_outputs
from trt_pipeline.tasks.padding import mask_name
from trt_pipeline.tasks.top_class import margins

CANDIDATES = "<nms candidates>"
pytestmark = pytest.mark.slow
NAMES = {"counts": "counts", "boxes": "boxes", "scores": "scores", "classes": "classes"}
THRESHOLD, OVERLAP, ROWS = 0.25, 0.45, 6


def kind(problem):
    """A problem without its figures, which the two languages print differently."""
    return re.sub(r"[-+]?(\d[\d.,]*(e[-+]?\d+)?|inf\b)", "#", problem)


def store(bundle, outputs, criteria):
    """Make each of `outputs` a golden case of the bundle."""
    with editing(bundle) as manifest:
        manifest["check"]["criteria"] = stored = criteria.model_dump(mode="json")
        manifest["signature"] |= {"outputs": stored.pop("kinds"), "detections": stored.pop("detections")}
        inputs, manifest["golden"] = manifest["golden"][0]["inputs"], []
        for number, tensors in enumerate(outputs):
            files = {name: f"golden/{number}-{index}.npy" for index, name in enumerate(tensors)}
            for name, file in files.items():
                np.save(bundle / file, tensors[name])
                manifest["files"][file] = hashlib.sha256((bundle / file).read_bytes()).hexdigest()
            case = {"name": "", "profile": 0, "inputs": inputs, "candidates": files.pop(CANDIDATES, None)}
            case["context"] = {name: files.pop(name) for name in tensors if is_context(name)}
            manifest["golden"].append(case | {"outputs": files})


@pytest.fixture
def judge_both(programs, bundle):
    def judge(pairs, criteria):
        """Returns Python's problems, once C++ has found the same."""
        store(bundle, [side for pair in pairs for side in pair], criteria)
        lines = (line.split("\t") for line in programs.probe("judge", bundle).splitlines())
        ours = {(int(number), output): kind(problem) for number, output, problem in lines}
        theirs = {
            (number, comparison.output): kind(comparison.problem)
            for number, pair in enumerate(pairs)
            for comparison in compare_outputs(*pair, criteria)
        }
        assert ours == theirs
        return list(theirs.values())

    return judge


def assert_both_verdicts_are_common(problems):
    assert 0.15 < problems.count("") / len(problems) < 0.85


@pytest.mark.parametrize(
    "limits",
    [{"relative": 0.03}, {"absolute": 0.1}, {"cosine": 0.999}, {"top_k": 2}, {"top_k": 3, "agreement": 0.9}],
    ids=str,
)
def test_floats(judge_both, limits):
    rng, pairs = np.random.default_rng(0), []
    for _ in range(60):
        expected = rng.normal(size=[(7,), (4, 9), (2, 3, 5), ()][rng.integers(4)]).astype(np.float32)
        actual = expected + rng.normal(size=expected.shape) * 10 ** rng.uniform(-2.5, 1)
        pairs.append(({"y": expected}, {"y": np.asarray(actual, np.float32)}))
    assert_both_verdicts_are_common(judge_both(pairs, Criteria(default=Tolerance(**limits))))


def test_special_values_and_integers(judge_both):
    nan, inf = np.nan, np.inf
    floats = [[1, nan], [1, inf], [1, -inf], [1, 2], [2, 2], [0, 0], [1e-6, 0], [[1, 2]], []]
    pairs = [({"y": np.float32(a)}, {"y": np.float32(b)}) for a in floats for b in floats]
    for name in ("exact", "near", "most"):
        for dtype, base in (("int64", 2**40), ("uint8", 0), ("bool", 0)):
            for error in ([0, 0, 0, 0], [1, 0, 0, 0], [1, 2, 0, 0]):
                wanted = np.full(4, base, np.int64)
                pairs.append(({name: wanted.astype(dtype)}, {name: (wanted + error).astype(dtype)}))
    pairs.append(({"exact": np.int64([2**60])}, {"exact": np.int64([2**60 + 1])}))
    pairs.append(({"exact": np.int64([5])}, {"exact": np.int32([5])}))
    pairs.append(({"y": np.float32([1.001])}, {"y": np.float16([1.001])}))
    pairs.append(({"y": np.float32([1]), "z": np.float32([1])}, {"z": np.float32([1])}))
    outputs = {"exact": Tolerance(), "near": Tolerance(absolute=1), "most": Tolerance(agreement=0.75)}
    criteria = Criteria(default=Tolerance(relative=1e-2, cosine=0.99), outputs=outputs)
    assert_both_verdicts_are_common(judge_both(pairs, criteria))


def test_masked_logits_do_not_hide_an_error(judge_both):
    pairs = [
        ({"y": np.float32([1, 2, fill])}, {"y": np.float32([1, 2 + error, fill * scale])})
        for fill in (-9e3, -1e4, -3e38, 1e9)
        for error in (0, 1)
        for scale in (1, 0.999)
    ]
    assert_both_verdicts_are_common(judge_both(pairs, Criteria(default=Tolerance(relative=1e-4))))


def suppress(rows):
    """Greedy NMS over rows of corners, score and class."""
    kept = []
    for row in rows[np.argsort(-rows[:, 4])]:
        rivals = [other[:4] for other in kept if other[5] == row[5]]
        if row[4] > THRESHOLD and not (rivals and (pairwise_iou(row[None, :4], np.array(rivals)) > OVERLAP).any()):
            kept.append(row)
    return np.array(kept[:ROWS], np.float32).reshape(-1, 6)


def as_outputs(images, layout):
    if layout == "flat":
        rows = np.concatenate(images)
        counts = np.repeat(np.arange(len(images)), [len(image) for image in images])
    else:
        rows = np.stack([np.pad(image, ((0, ROWS - len(image)), (0, 0))) for image in images])
        counts = np.array([[len(image)] for image in images])
    columns = counts.astype(np.int32), rows[..., :4].copy(), rows[..., 4].copy(), rows[..., 5].astype(np.int32)
    return dict(zip(NAMES, columns, strict=True))


def crowded_scene(rng, layout):
    """Clusters of boxes with close scores, before and after an error of about the tolerance."""
    corners = rng.integers(0, 3, (2, 10, 1)) * 60 + rng.normal(size=(2, 10, 2)) * rng.choice([0.3, 5])
    scores = rng.uniform(0.2, rng.choice([0.3, 0.4]), (2, 10, 1))
    seen = np.concatenate([corners, corners + 40, scores, rng.integers(0, 2, (2, 10, 1))], axis=-1, dtype=np.float32)
    error = rng.normal(size=seen.shape) * [20, 20, 20, 20, 1, 0] * 10 ** rng.uniform(-2.7, -1.3)
    expected, actual = (as_outputs([suppress(image) for image in side], layout) for side in (seen, seen + error))
    return expected | ({CANDIDATES: seen} if rng.random() < 0.7 else {}), actual


def detection_criteria(layout, **tolerance):
    limits = {"score_threshold": THRESHOLD, "iou_threshold": OVERLAP, "max_detections": ROWS}
    outputs = DetectionOutputs(layout=layout, **NAMES, **limits)
    return Criteria(default=Tolerance(), detections=outputs, detection_tolerance=DetectionTolerance(**tolerance))


@pytest.mark.parametrize(("layout", "tolerance"), [("padded", {}), ("flat", {}), ("padded", {"unmatched": 0.2})])
def test_detections(judge_both, layout, tolerance):
    rng = np.random.default_rng(1)
    pairs = [crowded_scene(rng, layout) for _ in range(120)]
    assert_both_verdicts_are_common(judge_both(pairs, detection_criteria(layout, **tolerance)))


@pytest.mark.parametrize("change", [{"min_side": 60}, {"extras": {"angles": "angles"}}], ids=str)
def test_near_ties_between_grown_or_turned_boxes(judge_both, change):
    rng = np.random.default_rng(4)
    pairs = [crowded_scene(rng, "padded") for _ in range(120)]
    pairs = [tuple(side | {"angles": np.full((2, ROWS), 0.7, np.float32)} for side in pair) for pair in pairs]
    criteria = detection_criteria("padded", shift=0.04)
    criteria = criteria.model_copy(update={"detections": criteria.detections.model_copy(update=change)})
    assert len(set(judge_both(pairs, criteria))) > 2


def test_slivers_and_classes_that_tie(judge_both):
    def outputs(*rows):
        return as_outputs([np.float32(rows)], "padded")

    box, rival = [0, 0, 50, 50], [2, 0, 52, 50, 0.95, 1]
    pairs = [(outputs([0, 0, 100, 1, 0.9, 0]), outputs([0, y, 100, y + 1, 0.9, 0])) for y in (0.5, 5)]
    for second in (0.89, 0.8):
        seen = {CANDIDATES: np.float32([[rival, [*box, 0.9, 0], [*box, second, 1]]])}
        pairs.append((outputs([*box, 0.9, 0]) | seen, outputs([*box, 0.9, 1])))
        pairs.append((outputs(rival, [*box, 0.9, 0]) | seen, outputs(rival)))
    unbeaten = [100, 100, 150, 150, 0.9, 0]  # the reference saw it, and nothing there suppressed it
    pairs.append((outputs(rival) | {CANDIDATES: np.float32([[rival, unbeaten]])}, outputs(rival, unbeaten)))
    problems = judge_both(pairs, detection_criteria("padded", shift=1))
    assert [not problem for problem in problems] == [True, False, True, True, False, False, False]


def test_the_pairing_is_the_best_one_not_the_greedy_one(judge_both):
    def row_of_boxes(shift):
        return [np.float32([[4 * place + shift, 0, 4 * place + shift + 100, 9, 0.9, 0] for place in range(ROWS)])]

    # Each box's closest partner is its neighbour's, and only the other one leaves nobody over.
    pairs = [tuple(as_outputs(row_of_boxes(shift), "padded") for shift in (0, 3))]
    criteria = detection_criteria("padded", shift=0.05)
    criteria = criteria.model_copy(update={"detections": criteria.detections.model_copy(update={"max_detections": 9})})
    assert judge_both(pairs, criteria) == [""]


def test_the_demos_real_detections_and_breaches_of_the_contract(judge_both, demo_bundle):
    demo = demo_bundle
    case, criteria = demo.manifest.golden[0], demo.manifest.check.criteria
    expected = read_case(demo, case)[1]
    counts, boxes, scores, classes = criteria.detections.names

    def changed(name=None, index=(), value=None):
        actual = {tensor: np.load(demo.file(file)) for tensor, file in case.actual.items()}
        if name:
            actual[name][index] = value
        return expected, actual

    faults = [(counts, 0, -1), (counts, 0, 999), (counts, 0, 0), (boxes, (0, 0), np.nan), (boxes, (0, 0), 5)]
    faults += [(classes, (0, 0), 77), (classes, (0, -1), 1), (scores, (0, 0), 0.01)]
    cut = (expected, changed()[1] | {boxes: expected[boxes][:, 1:]})
    first, *rest = judge_both([changed(), *(changed(*fault) for fault in faults), cut], criteria)
    assert first == "" and all(rest)


def raw_head(rng, channel_axis):
    rows = np.concatenate([rng.uniform(20, 90, (2, 30, 4)), rng.uniform(size=(2, 30, 4)) ** 3], axis=-1)
    return np.moveaxis(rows, 2, channel_axis)


def head_kind(channel_axis, objectness, box_format):
    settings = {"channel_axis": channel_axis, "objectness": objectness, "classes": 3, "box_format": box_format}
    return OutputKind(kind="raw_head", settings=settings)


def near_tie(rng):
    logits = rng.normal(size=(3, 200))
    logits[:, 0], logits[:, 1], logits[:, 2] = 4, 4 - rng.uniform(0, 0.3), -1e9
    return logits


#: How to make an output, what it is, the part of it to spoil, and a complaint that must come up.
KINDS = {
    "columns": (
        lambda rng: rng.normal(size=(2, 3, 5)) * [[100], [100], [0.1]],
        OutputKind(kind="tensor", column_axis=1, columns=3, column_scales={2: 0.1}),
        np.s_[:, 2],
        "worst column",
    ),
    "suspected classes": (
        near_tie,
        OutputKind(suspected="classes", settings={"probabilities": False, "lead": 3.5, "classes": 200}),
        np.s_[:, :2],
        "top classes",
    ),
    "classes": (
        near_tie,
        OutputKind(kind="classes", settings={"probabilities": False, "lead": 3.5, "classes": 200}),
        np.s_[:, :2],
        "top classes",
    ),
    "embedding": (lambda rng: rng.normal(size=(9, 6, 1)), OutputKind(kind="embedding"), np.s_[0], "cosine"),
    "v5 scores": (lambda rng: raw_head(rng, 2), head_kind(2, True, "centre"), np.s_[..., 4:], "score error"),
    "v8 boxes": (lambda rng: raw_head(rng, 1), head_kind(1, False, "corners"), np.s_[:, :4], "box shift"),
}


@pytest.mark.parametrize(("make", "found", "part", "complaint"), KINDS.values(), ids=KINDS)
def test_each_kind_of_output(judge_both, make, found, part, complaint):
    rng, pairs = np.random.default_rng(2), []
    for _ in range(60):
        expected = np.ascontiguousarray(make(rng), np.float32)
        actual = expected.copy()
        actual[part] *= 1 + rng.normal(size=actual[part].shape) * 10 ** rng.uniform(-2.7, -0.5)
        pairs.append(({"y": expected}, {"y": actual}))
    problems = judge_both(pairs, Criteria(default=Tolerance(relative=0.01), kinds={"y": found}))
    assert "" in problems and any(complaint in problem for problem in problems)


def test_a_kind_of_a_later_release_is_not_judged_as_a_plain_tensor(programs, bundle):
    store(
        bundle,
        [{"y": np.ones(3, np.float32)}] * 2,
        Criteria(default=Tolerance(), kinds={"y": OutputKind(kind="smell")}),
    )
    assert 'cannot judge "y", which is of the kind smell' in programs.probe("judge", bundle, expect=2)


def padded(rng, expected, actual):
    """Half of the time, the end of each row along the second axis is padding that agrees."""
    if rng.random() < 0.5:
        return {"y": expected}, {"y": actual}
    real = np.arange(expected.shape[1]) < rng.integers(1, 9, (len(expected), 1))
    real = real.reshape(real.shape + (1,) * (expected.ndim - 2))
    expected, actual = (np.where(real, side, side.dtype.type(-1000)) for side in (expected, actual))
    return {"y": expected, mask_name("y"): real}, {"y": actual}


@pytest.mark.parametrize(
    ("limits", "shape", "found"),
    [
        ({}, (3, 20, 5), OutputKind(kind="tensor", column_axis=2, columns=5)),
        ({"relative": 1, "top_k": 2, "agreement": 0.98}, (3, 20, 5), OutputKind(kind="tensor")),
        (
            {"top_k": 2},
            (3, 20),
            OutputKind(kind="classes", settings={"probabilities": False, "lead": 1, "classes": 20}),
        ),
        ({"relative": 1, "top_class": 0.99}, (3, 20, 5), OutputKind(kind="label_map", settings={"class_axis": 2})),
    ],
)
def test_real_tokens_apart_from_padding(judge_both, limits, shape, found):
    rng, pairs = np.random.default_rng(5), []
    for _ in range(60):
        expected = rng.normal(size=shape).astype(np.float32)
        pairs.append(padded(rng, expected, np.float32(expected + rng.normal(size=shape) * 10 ** rng.uniform(-3, 0))))
    criteria = Criteria(default=Tolerance(**{"relative": 0.01} | limits), kinds={"y": found})
    assert_both_verdicts_are_common(judge_both(pairs, criteria))


@pytest.mark.parametrize(
    ("limits", "axis", "shape"),
    [
        ({"agreement": 0.9}, None, (2, 12, 30)),
        ({"agreement": 0.8, "each_class": 0.95}, None, (90,)),
        ({"relative": 0.3}, 1, (2, 12, 60)),
        ({"relative": 0.3, "top_class": 0.9}, 3, (2, 12, 30)),
    ],
)
def test_each_class_of_a_map(judge_both, limits, axis, shape):
    rng, pairs = np.random.default_rng(6), []
    for _ in range(40):
        expected = rng.choice(3, shape, p=[0.48, 0.46, 0.06])
        sides = expected, np.where((expected == 2) & (rng.random(shape) < rng.uniform(0, 1.3)), 0, expected)
        if axis:
            sides = (np.moveaxis(np.eye(3, dtype=np.float32)[side] + 9, -1, axis).copy() for side in sides)
        pairs.append(padded(rng, *sides) if len(shape) > 1 and axis != 1 else tuple({"y": side} for side in sides))
    found = OutputKind(kind="label_map", settings={"class_axis": axis})
    problems = judge_both(pairs, Criteria(default=Tolerance(**limits), kinds={"y": found}))
    assert "" in problems and any(problem.startswith("class # loses") for problem in problems)


def cropped_masks(rng, rows):
    masks = np.zeros((*rows, 12, 12))
    masks[..., 2:9, 3:10] = rng.normal(size=(*rows, 7, 7))
    return masks


@pytest.mark.parametrize("layout", ["padded", "flat"])
@pytest.mark.parametrize(
    ("extra", "make", "complaint"),
    [
        ("angles", lambda rng, rows: rng.uniform(-1, 1, rows), "angle error"),
        ("keypoints", lambda rng, rows: rng.normal(size=(*rows, 5, 3)) * [30, 30, 0.3], "keypoint distance"),
        ("keypoints", lambda rng, rows: rng.normal(size=(*rows, 5, 3)) * [1, 1, 1], "keypoint confidence"),
        ("masks", cropped_masks, "mask IoU"),
    ],
    ids=["angles", "keypoints", "confidence", "masks"],
)
def test_what_rides_along_with_detections(judge_both, layout, extra, make, complaint):
    rng, pairs = np.random.default_rng(3), []
    for _ in range(40):
        boxes = crowded_scene(rng, layout)[0]
        wanted = make(rng, boxes["scores"].shape)
        got = wanted * (1 + rng.normal(size=wanted.shape) * 10 ** rng.uniform(-4, 1))
        got += np.pi * rng.integers(-1, 2) * (extra == "angles")
        pairs.append(tuple(boxes | {"extra": np.float32(side)} for side in (wanted, got)))
    criteria = detection_criteria(layout)
    detections = criteria.detections.model_copy(update={"extras": {extra: "extra"}})
    problems = judge_both(pairs, criteria.model_copy(update={"detections": detections}))
    assert "" in problems and any(complaint in problem for problem in problems)


def noisy(rng, values, largest=0):
    return np.float32(values + rng.normal(size=values.shape) * 10 ** rng.uniform(largest - 3, largest))


@pytest.mark.parametrize(("axis", "shape"), [(1, (2, 3, 20, 30)), (3, (2, 20, 30, 3)), (None, (2, 20, 30))])
def test_the_worst_patch_of_a_picture(judge_both, axis, shape):
    rng, pairs = np.random.default_rng(6), []
    for _ in range(60):
        expected = rng.normal(size=shape).astype(np.float32)
        actual = expected.copy()
        actual.flat[rng.integers(actual.size)] += 10 ** rng.uniform(-1, 1)
        pairs.append(({"y": expected}, {"y": actual}))
    kinds = {"y": OutputKind(kind="picture", settings={"channel_axis": axis})}
    problems = judge_both(pairs, Criteria(default=Tolerance(relative=0.01), kinds=kinds))
    assert_both_verdicts_are_common(problems)
    assert any("patch" in problem for problem in problems)


@pytest.mark.parametrize("limits", [{"relative": 0.02}, {"relative": 1, "tie": 0.005}])
def test_the_order_of_a_querys_scores(judge_both, limits):
    rng = np.random.default_rng(7)
    scores, queries = rng.normal(size=(60, 12, 1)).astype(np.float32), np.arange(12) // 5
    pairs = [({"y": one, context_name(QUERIES, "y"): queries}, {"y": noisy(rng, one)}) for one in scores]
    kinds = {"y": OutputKind(kind="score", settings={"spread": 2})}
    assert_both_verdicts_are_common(judge_both(pairs, Criteria(default=Tolerance(**limits), kinds=kinds)))


@pytest.mark.parametrize(("time_axis", "agreement"), [(1, 1), (0, 0.95)])
def test_the_text_of_a_transcript(judge_both, time_axis, agreement):
    rng = np.random.default_rng(8)
    pairs = [({"y": one}, {"y": noisy(rng, one)}) for one in rng.normal(size=(60, 5, 14, 4)).astype(np.float32)]
    settings = {"vocabulary": list("ab_c"), "blank": 2, "time_axis": time_axis, "lead": 1}
    kinds = {"y": OutputKind(kind="transcript", settings=settings)}
    criteria = Criteria(default=Tolerance(tie=0.01, agreement=agreement), kinds=kinds)
    assert_both_verdicts_are_common(judge_both(pairs, criteria))


def test_tags_and_picked_classes_apart_from_near_ties(judge_both):
    rng = np.random.default_rng(9)
    scores = rng.normal(size=(60, 2, 40, 4)).astype(np.float32)
    pairs = [({"y": one}, {"y": noisy(rng, one)}) for one in scores]
    kinds = {"y": OutputKind(kind="tokens", settings={"class_axis": 2})}
    assert_both_verdicts_are_common(judge_both(pairs, Criteria(default=Tolerance(tie=0.02, top_class=1), kinds=kinds)))
    picked = [
        (
            {"y": np.uint8(a["y"].argmax(2)), context_name(MARGINS, "y"): margins(a["y"])},
            {"y": np.uint8(b["y"].argmax(2))},
        )
        for a, b in pairs
    ]
    criteria = Criteria(default=Tolerance(relative=0.02), kinds={"y": OutputKind(kind="label_map")})
    assert_both_verdicts_are_common(judge_both(picked, criteria))


def test_the_probability_that_a_next_token_moves(judge_both):
    rng = np.random.default_rng(10)
    pairs = [({"y": one}, {"y": noisy(rng, one, 0.5)}) for one in rng.normal(-90, 3, (60, 2, 1, 50)).astype(np.float32)]
    kinds = {"y": OutputKind(kind="next_token", settings={"class_axis": 2})}
    problems = judge_both(pairs, Criteria(default=Tolerance(relative=0.01, tie=0.0025, top_class=1), kinds=kinds))
    assert_both_verdicts_are_common(problems)
    assert "probability moved is # over the limit of #" in problems
