import numpy as np
import pytest
from scipy.special import expit, softmax

from tests.graphs import parse
from tests.surgery.passes import build, edit, noise
from trt_pipeline.errors import InputError

RNG = np.random.default_rng(0)
CENTRES = np.concatenate([RNG.uniform(0.2, 0.8, (2, 40, 2)), RNG.uniform(0.05, 0.3, (2, 40, 2))], 2, dtype=np.float32)
CORNERS = np.concatenate([CENTRES[..., :2] - CENTRES[..., 2:] / 2, CENTRES[..., :2] + CENTRES[..., 2:] / 2], axis=2)
PIXELS = CORNERS * np.float32([200, 100, 200, 100])
LOGITS = noise(2, 40, 4) * 2 - 2
SCORES = -np.sort(-(RNG.random((2, 40), np.float32) ** 3))
LABELS = RNG.integers(0, 5, (2, 40))
ROWS = np.dstack([PIXELS, SCORES, LABELS]).astype(np.float32)


def passing(metadata=(), **arrays):
    """A model whose outputs are these arrays, with the feeds that give them."""
    types = {
        name: f"{'int64' if x.dtype.kind == 'i' else 'float'}[N,{str(list(x.shape[1:]))[1:]}"
        for name, x in arrays.items()
    }
    ends = (", ".join(f"{kind} {prefix}{name}" for name, kind in types.items()) for prefix in ("in_", ""))
    model = parse("g ({}) => ({}) {{ {} }}".format(*ends, " ".join(f"{name} = Identity(in_{name})" for name in arrays)))
    for key, value in dict(metadata).items():
        model.header.metadata_props.add(key=key, value=value)
    return model, {f"in_{name}": values for name, values in arrays.items()}


def detect(options, metadata=(), **arrays):
    model, feeds = passing(metadata, **arrays)
    return edit(model, {"top_detections": options}).run(**feeds)


def assert_best_pairs(outputs, scores, labels=None, rows=100):
    for image, table in enumerate(scores):
        pairs = sorted(((score, *at) for at, score in np.ndenumerate(table) if score > 0.25), reverse=True)[:rows]
        wanted = [
            [*PIXELS[image, query], score, label if labels is None else labels[image, query]]
            for score, query, label in pairs
        ]
        count = outputs["num_detections"][image, 0]
        columns = [outputs[f"detection_{part}"][image, :count] for part in ("boxes", "scores", "classes")]
        np.testing.assert_allclose(np.column_stack(columns), wanted, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("rows", [5, 300])
@pytest.mark.parametrize(
    ("activation", "scores"), [("softmax", softmax(LOGITS, 2)[..., :-1]), ("sigmoid", expit(LOGITS))]
)
def test_every_pair_of_query_and_class_competes(activation, scores, rows):
    options = {"activation": activation, "image_size": [100, 200], "max_detections": rows}
    assert_best_pairs(detect(options, logits=LOGITS, pred_boxes=CENTRES), scores, rows=rows)


def test_reads_a_table_of_boxes_and_scores():
    assert_best_pairs(detect({"image_size": [100, 200]}, y=np.dstack([CENTRES, expit(LOGITS)])), expit(LOGITS))


@pytest.mark.parametrize("arrays", [{"y": ROWS}, {"labels": LABELS, "boxes": PIXELS, "scores": SCORES}], ids=len)
def test_keeps_labels(arrays):
    assert_best_pairs(detect({}, **arrays), SCORES[..., None], LABELS)


def test_scales_boxes_to_each_batch_and_builds(tmp_path):
    model = parse(
        """g (float[N,3,H,W] x, float[N,40,4] c, float[N,40,4] l) => (float[N,40,4] boxes, float[N,40,4] logits)
        { boxes = Identity(c) logits = Identity(l) }"""
    )
    options = {"top_detections": {"activation": "sigmoid", "image_size": "input"}}
    assert_best_pairs(edit(model, options).run(x=noise(2, 3, 100, 200), c=CENTRES, l=LOGITS), expit(LOGITS))
    fixed = edit(model, options, {"set_input_shapes": {"x": [-1, 3, 100, 200]}})
    assert build(fixed.model, tmp_path).outputs[1].shape == (-1, 100, 4)


def test_carries_keypoints_and_angles():
    extra = noise(2, 40, 6)
    outputs = detect({}, {"kpt_shape": "[2, 3]"}, y=np.dstack([ROWS, extra]))
    count = outputs["num_detections"][0, 0]
    np.testing.assert_array_equal(outputs["detection_keypoints"][0, :count], extra[0, :count].reshape(-1, 2, 3))
    turned = np.dstack([CENTRES * np.float32([200, 100, 200, 100]), ROWS[..., 4:], extra[..., 0]])
    outputs = detect({}, {"task": "obb"}, y=turned)
    assert_best_pairs(outputs, SCORES[..., None], LABELS)
    np.testing.assert_array_equal(outputs["detection_angles"][0, :count], extra[0, :count, 0])


def test_draws_masks_inside_the_boxes():
    extra, maps = noise(2, 40, 5), noise(2, 5, 25, 50)
    outputs = detect({}, y=np.dstack([ROWS, extra]), maps=maps, image=noise(2, 3, 100, 200))
    mask, (left, top, right, bottom) = outputs["detection_masks"][0, 0], np.ceil(PIXELS[0, 0] / 4).astype(int)
    inside = np.tensordot(extra[0, 0], maps[0], 1)[top:bottom, left:right]
    np.testing.assert_allclose(mask[top:bottom, left:right], inside, atol=1e-5)
    assert np.count_nonzero(mask) == inside.size


@pytest.mark.parametrize(
    ("options", "arrays", "key"),
    [
        ({"image_size": [9, 9]}, {"logits": LOGITS, "pred_boxes": CENTRES}, "Set activation"),
        ({"activation": "sigmoid"}, {"logits": LOGITS, "pred_boxes": CENTRES}, "Set box_format"),
        ({"activation": "sigmoid", "image_size": [9, 9]}, {"logits": LOGITS, "boxes": CORNERS}, "Set box_format"),
        ({}, {"y": np.dstack([PIXELS, expit(LOGITS[..., :2])])}, "Set labelled: false"),
        ({"activation": "none"}, {"y": np.dstack([ROWS, SCORES])}, "Set labelled"),
        ({"activation": "softmax", "labelled": True}, {"y": ROWS}, "no object"),
        ({}, {"y": SCORES}, "Name the tensors"),
    ],
)
def test_names_the_key_rather_than_misread_a_head(options, arrays, key):
    with pytest.raises(InputError, match=key):
        detect(options, **arrays)
