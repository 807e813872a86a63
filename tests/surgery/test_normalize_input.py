import json

import numpy as np
import pytest
from PIL import Image
from pydantic import ValidationError

from tests.graphs import parse
from tests.surgery.passes import build, edit, noise
from trt_pipeline.errors import InputError
from trt_pipeline.inputs.image.settings import image_plans
from trt_pipeline.inputs.metadata import IMAGES_KEY
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.sample_set import open_samples
from trt_pipeline.signature.reading import read_signature

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
IMAGENET = {"mean": "imagenet", "std": "imagenet"}


def normalised(shape, opset=17, **options):
    """A model that gives out what its first layer would see."""
    return edit(
        parse(f"g (float{shape} x) => (float{shape} y) {{ y = Identity(x) }}", opset), {"normalize_input": options}
    )


def plans(edited):
    return image_plans(edited.surgery.signature)


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("opset", [11, 20])
def test_takes_a_cameras_pixels(opset):
    edited = normalised("[N,3,4,5]", opset, dtype="uint8", layout="NHWC", channel_order="bgr", **IMAGENET)
    assert edited.signature[0] == "x uint8 [-1,4,5,3]"
    plan = plans(edited)["x"]
    assert (plan.scale, plan.channel_order, plan.layout) == (1, "bgr", "nhwc")
    x = pixels(2, 4, 5, 3)
    expected = ((x[..., ::-1] / 255 - MEAN) / STD).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(edited.run(x=x)["y"], expected, atol=1e-6)


def test_builds(tmp_path):
    edited = normalised("[N,3,4,5]", dtype="uint8", layout="nhwc", channel_order="bgr", **IMAGENET)
    assert str(build(edited.model, tmp_path).inputs[0]) == "x uint8 [-1,4,5,3]"


def test_imagenets_figures_follow_the_models_order():
    y = normalised("[1,3,1,1]", model_channel_order="bgr", **IMAGENET).run(x=np.zeros((1, 3, 1, 1), np.float32))["y"]
    np.testing.assert_allclose(y.ravel(), (-MEAN / STD)[::-1], rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2, 3, 4, 5), 1), ((2, 4, 5, 3), 3), ((2, 3, 6, 4, 5), 1), ((2, 6, 3, 4, 5), 2), ((2, 6, 4, 5, 3), 4)],
)
def test_finds_the_channels(shape, axis):
    x = noise(*shape)
    y = normalised(list(shape), mean=[1, 2, 3], std=2, scale="1/4").run(x=x)["y"]
    np.testing.assert_allclose(np.moveaxis(y, axis, -1), (np.moveaxis(x, axis, -1) / 4 - [1, 2, 3]) / 2, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "layout", "taken"),
    [
        ((2, 3, 6, 4, 5), "nhwc", (2, 6, 4, 5, 3)),
        ((2, 4, 5, 3), "nchw", (2, 3, 4, 5)),
        ((2, 4, 5, 3), "nhwc", (2, 4, 5, 3)),
    ],
)
def test_changes_the_layout(shape, layout, taken):
    assert normalised(list(shape), layout=layout, mean=[1, 2, 3]).run(x=noise(*taken))["y"].shape == shape


@pytest.mark.parametrize(
    ("options", "scale"),
    [(IMAGENET, 1 / 255), ({"scale": "1/255"}, 1), ({"mean": [104, 117, 123]}, 1)],
)
def test_tells_the_image_loader_what_to_give(options, scale):
    assert plans(normalised("[1,3,4,5]", **options))["x"].scale == scale


STEREO = """g (float[N,3,2,2] left, float[N,3,2,2] right, float[N,1,1,1] gain) => (float[N,3,2,2] y)
    { moved = Identity(left) d = Sub(moved, right) y = Mul(d, gain) }"""


def test_several_inputs():
    edited = edit(parse(STEREO), {"normalize_input": {"input": ["left", "right"], "dtype": "uint8", "scale": 0.5}})
    left, right = pixels(2, 1, 3, 2, 2)
    y = edited.run(left=left, right=right, gain=np.ones((1, 1, 1, 1), np.float32))["y"]
    assert y.tolist() == (left / 2 - right / 2).tolist()


@pytest.mark.parametrize(("after", "fed"), [("d", ["left", "right"]), ("moved", ["left"]), ("left", ["left"])])
def test_after_a_tensor(after, fed):
    edited = edit(parse(STEREO), {"normalize_input": {"after": after, "mean": [1, 2, 3]}})
    zeros = np.zeros((1, 3, 2, 2), np.float32)
    y = edited.run(left=zeros, right=zeros, gain=np.full((1, 1, 1, 1), 2, np.float32))["y"]
    assert y[0, :, 0, 0].tolist() == [-2, -4, -6]
    assert [name for name, plan in plans(edited).items() if plan.scale == 1] == fed


def fed_a_photo(edited, folder):
    Image.new("RGB", (2, 2), (255, 51, 0)).save(folder / "photo.png")
    samples = open_samples(SampleOptions(images=folder), edited.model, edited.surgery.signature)
    shape = (1, *edited.model.graph.inputs[0].shape[1:])
    return edited.run(**samples.batch({"x": shape}, 0))["y"][0, :, 0, 0]


@pytest.mark.parametrize(
    ("dtype", "body", "options"),
    [
        ("float", "k = Constant<value = float {255}>() t = Div(x, k)", {}),
        ("uint8", "c = Cast<to = 1>(x) k = Constant<value = float {0.003921569}>() t = Mul(k, c)", {}),
        ("uint8", "t = Cast<to = 1>(x)", {}),
        ("float", "t = Concat<axis = 2>(x, x)", {"scale": "1/255"}),
        ("float", "t = AveragePool<kernel_shape = [2, 2]>(x)", {"scale": "1/255"}),
        ("float", "t = Concat<axis = 2>(x, x)", {}),
    ],
)
def test_after_a_tensor_pixels_are_divided_by_255_once(tmp_path, dtype, body, options):
    model = parse(f"g ({dtype}[N,3,2,2] x) => (float[N,3,H,W] y) {{ {body} y = Identity(t) }}")
    edited = edit(model, {"normalize_input": {"after": "t", **IMAGENET, **options}})
    np.testing.assert_allclose(fed_a_photo(edited, tmp_path), ([1, 0.2, 0] - MEAN) / STD, atol=1e-5)


def test_refuses_to_divide_what_the_graph_has_divided():
    body = "k = Constant<value = float {255}>() t = Div(x, k) y = Neg(t)"
    model = parse(f"g (float[N,3,2,2] x) => (float[N,3,2,2] y) {{ {body} }}")
    with pytest.raises(InputError, match="a second time"):
        edit(model, {"normalize_input": {"after": "t", "scale": "1/255"}})


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "uint8"}, {"layout": "nhwc"}, {"scale": "1/255"}, {"channel_order": "bgr"}, IMAGENET]
)
def test_the_models_own_figures_are_applied_once_whichever_side_applies_them(tmp_path, options):
    model = parse("g (float[N,3,2,2] x) => (float[N,3,2,2] y) { y = Identity(x) }")
    model.header.metadata_props.add(key=IMAGES_KEY, value=json.dumps({"scale": 1 / 255, **IMAGENET}))
    edited = edit(model, {"normalize_input": options})
    assert image_plans(read_signature(edited.model)) == plans(edited)
    np.testing.assert_allclose(fed_a_photo(edited, tmp_path), ([1, 0.2, 0] - MEAN) / STD, atol=1e-5)


def test_a_half_precision_model_is_given_half_precision():
    model = parse("g (float16[1,3,2,2] x) => (float16[1,3,2,2] y) { y = Neg(x) }")
    y = edit(model, {"normalize_input": {"dtype": "uint8", "scale": 2}}).run(x=pixels(1, 3, 2, 2))["y"]
    assert y.tolist() == (pixels(1, 3, 2, 2) * -2.0).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": "left"}, "would change nothing"),
        ({"scale": 2}, "cannot tell which of left"),
        ({"input": "d", "scale": 2}, "Use after for an inner tensor"),
        ({"input": "gain", **IMAGENET}, "for 3 channels"),
        ({"input": "left", "channel_axis": 4, "scale": 2}, "has no axis 4"),
        ({"after": "y", "scale": 2}, "is an output"),
    ],
)
def test_refuses(options, message):
    with pytest.raises(InputError, match=message):
        edit(parse(STEREO), {"normalize_input": options})


def test_will_not_guess_between_three_frames_and_three_channels():
    with pytest.raises(InputError, match=r"axis 1 or 2\. Set channel_axis"):
        normalised("[1,3,3,4,4]", **IMAGENET)
    normalised("[1,3,3,4,4]", channel_axis=2, **IMAGENET).run(x=noise(1, 3, 3, 4, 4))


@pytest.mark.parametrize(
    "options",
    [
        {"std": 0},
        {"scale": "1/0"},
        {"mean": "coco"},
        {"mean": [1, 2], "std": [1, 2, 3]},
        {"after": "x", "dtype": "uint8"},
    ],
)
def test_refuses_options(options):
    with pytest.raises(ValidationError):
        normalised("[1,3,4,4]", **options)
