"""What the precision stage asks of a recipe."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trt_pipeline
from tests.command import trt_pipeline as command
from tests.graphs import run, write
from tests.precision.lowering import W, X, normal
from trt_pipeline.errors import InputError
from trt_pipeline.graph.io import load_model
from trt_pipeline.recipe.model import Recipe

LAYERS = "g (float[B,32] x) => (float[B,32] y) { a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, w) }"
NPZ = "samples.npz=in.npz"


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "m.onnx", LAYERS, w=W)
    np.savez(tmp_path / "in.npz", x=X)
    (tmp_path / "r.yaml").write_text("source: {onnx: m.onnx}\nbatch: {min: 1, opt: 2, max: 4}\ncheck: {threads: 1}\n")
    return tmp_path


def checked(folder, *overrides):
    return trt_pipeline.run(folder / "r.yaml", folder / "out", until="check", overrides=overrides)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8", "fp8"])
def test_below_fp32_there_must_be_samples_or_the_bundle_is_for_timing(folder, precision):
    with pytest.raises(InputError, match=r'(?s)gives none.*under samples.*"samples: noise"'):
        checked(folder, f"precision={precision}")
    bundle = checked(folder, f"precision={precision}", "samples=Noise")
    assert (bundle.manifest.precision.type, bundle.manifest.precision.timing_only) == (precision, True)
    assert "fit only for timing" in bundle.manifest.warnings[0]
    assert "fit only for timing" in (bundle.path / "report.html").read_text()


def test_fp32_needs_no_samples_and_real_ones_leave_no_mark(folder):
    assert not checked(folder, "precision=fp32").manifest.precision.timing_only
    manifest = checked(folder, NPZ).manifest
    assert not manifest.precision.timing_only and not manifest.warnings


def test_the_command_line_shows_the_mark(folder):
    assert "samples: noise" in command("run", "r.yaml", cwd=folder, expect=2).stderr
    for arguments in (["run", "r.yaml", "-o", "out", "--until", "check", "--set", "samples=noise"], ["inspect", "out"]):
        result = command(*arguments, cwd=folder)
        assert "fit only for timing" in " ".join((result.stdout + result.stderr).split())


def with_photos(folder, inputs, body):
    (folder / "photos").mkdir()
    Image.fromarray(np.uint8(normal(8, 8, 3) ** 2 * 30)).save(folder / "photos/a.png")
    graph = f"g (float[B,3,8,8] x, {inputs}) => (float[B,4,8,8] y) {{ {body} }}"
    write(folder / "m.onnx", graph, w=normal(4, 3, 1, 1))
    return "samples.images=photos"


def test_what_an_input_without_samples_scales_stays_fp32(folder):
    photos = with_photos(folder, "float[1] size", "a = Conv(x, w)  s = Mul(a, size)  y = Abs(s)")
    bundle = checked(folder, photos)
    assert {kept.reason for kept in bundle.manifest.precision.kept_fp32} == {
        'it depends on "size", which has no samples'
    }
    feeds = {"x": np.ones((1, 3, 8, 8), np.float32), "size": np.float32([1e6])}
    assert np.isfinite(run(load_model(bundle.path / "graphs/precision.onnx"), **feeds)["y"]).all()


def test_an_input_that_reaches_a_layer_needs_samples_too(folder):
    photos = with_photos(folder, "float[1] gain", "s = Mul(x, gain)  y = Conv(s, w)")
    with pytest.raises(InputError, match=r'"gain" has no samples.*samples.npz'):
        checked(folder, photos)
    assert checked(folder, photos, "samples.noise=true").manifest.precision.timing_only


def test_a_mask_needs_no_samples(folder):
    photos = with_photos(folder, "int64[B,1,8,8] pixel_mask", "m = Cast<to=1>(pixel_mask) s = Mul(x, m) y = Conv(s, w)")
    assert checked(folder, photos).manifest.precision.weight_coverage == 1


@pytest.mark.parametrize(
    ("precision", "setting"),
    [
        ("fp16", "precision.keep_fp16.ops=[MatMul]"),
        ("fp16", "precision.limit=2"),
        ("fp16", "precision.channel_scales=outputs"),
        ("fp16", "precision.min_share=0.9"),
        ("bf16", "precision.equalize=false"),
        ("fp8", "precision.method=max"),
        ("fp32", "precision.limit=2"),
        ("fp32", "precision.keep_fp32.ops=[Relu]"),
        ("fp32", "precision.force.ops=[Relu]"),
        ("fp32", "precision.narrow_inputs=true"),
        ("fp32", "precision.narrow_outputs=[y]"),
        ("fp32", "precision.headroom=8"),
        ("fp32", "precision.max_promoted=0"),
        ("fp32", "samples.noise=true"),
        ("fp32", "samples.seed=1"),
        ("fp16", "samples.text_column=review"),
        ("fp16", "samples.tokenizer=in.npz"),
        ("fp16", "samples.resize=stretch"),
        ("fp16", "samples.channel_order=bgr"),
    ],
)
def test_a_key_that_cannot_act_is_refused(folder, precision, setting):
    key = ".".join(setting.partition("=")[0].split(".")[:2])
    with pytest.raises(InputError, match=f"{key}(: it)? has no effect"):
        checked(folder, NPZ, f"precision={precision}", setting)


def test_keys_that_the_model_gives_nothing_to_do_are_refused(folder):
    with pytest.raises(InputError, match=r"samples\.scale has no effect"):
        checked(folder, "precision=fp32", "samples.scale=0.5")
    write(folder / "m.onnx", LAYERS.replace("float", "float16"), w=W.astype(np.float16))
    np.savez(folder / "in.npz", x=X.astype(np.float16))
    with pytest.raises(InputError, match="keep_fp32 has no effect, as the graph is FP16 already"):
        checked(folder, NPZ, "precision.keep_fp32.ops=[Relu]")
    photos = with_photos(folder, "bool[1] idle", "y = Conv(x, w)")
    with pytest.raises(InputError, match="pad_value has no effect, as the images are not letterboxed"):
        checked(folder, photos, "samples.resize=stretch", "samples.pad_value=0")


def test_a_way_to_resize_reaches_the_bundle_although_the_samples_are_arrays(folder):
    write(folder / "m.onnx", "g (float[B,3,8,8] x) => (float[B,4,8,8] y) { y = Conv(x, w) }", w=normal(4, 3, 1, 1))
    np.savez(folder / "in.npz", x=np.random.default_rng(0).random((4, 3, 8, 8), np.float32))
    assert checked(folder, NPZ, "samples.resize=crop").manifest.preprocessing["x"].resize == "crop"


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[1].glob("released/*/bundle/manifest.json")))
def test_the_recipe_in_a_released_manifest_is_still_a_recipe(path):
    stored = json.loads(path.read_text())["recipe"]
    sections = {name: stored[name] for name in ("source", "samples", "precision")}
    assert Recipe.model_validate(sections).precision.type == stored["precision"]["type"]


def test_a_stored_bundle_with_an_idle_key_and_no_samples_rebuilds(folder):
    path = checked(folder, NPZ).path / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["recipe"]["precision"] |= {"limit": 2, "channel_scales": "outputs", "keep_fp16": {"ops": ["Conv"]}}
    manifest["recipe"]["samples"] |= {"npz": None, "text_column": "review"}
    path.write_text(json.dumps(manifest))
    rebuilt = trt_pipeline.rebuild(path.parent).manifest
    assert (rebuilt.stages["build"].status, rebuilt.recipe["precision"]) == ("passed", manifest["recipe"]["precision"])
