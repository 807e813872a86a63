"""Models with state on the CPU: what `check` catches, and what `init` and `infer` give."""

import numpy as np
import pytest
import soundfile
import yaml
from scipy.special import log_softmax

from tests.command import trt_pipeline
from tests.graphs import write
from tests.inputs.words import WORDS
from tests.mutations.faults import edit_output
from tests.mutations.trial import Target
from tests.state import models
from trt_pipeline import CheckFailed, InputError, infer, run
from trt_pipeline.check.run import runner
from trt_pipeline.graph.io import load_model


def test_a_slow_average_is_cured_with_fp32_nodes(tmp_path):
    recipe = models.slow_average(tmp_path)
    with pytest.raises(CheckFailed, match="over the 900 steps of sequence 0"):
        run(recipe, tmp_path / "out", until="check", overrides=["precision.max_promoted=0"])
    bundle = run(recipe, tmp_path / "out", until="check")
    assert bundle.manifest.precision.promoted and bundle.manifest.precision.weight_coverage > 0.99
    assert "Error against step" in (bundle.path / "report.html").read_text()
    weights = load_model(tmp_path / "model.onnx").graph.tensors()
    settled = np.load(tmp_path / "in.npz")["x"][1] @ weights["w1"].values @ weights["w2"].values
    wanted = settled * (1 - (1 - models.RATE) ** np.arange(1, 901))[:, None]
    got = infer(bundle, tmp_path / "in.npz")[1]["outputs"]
    assert list(got) == ["y"] and np.linalg.norm(got["y"] - wanted) < 5e-3 * np.linalg.norm(wanted)


def test_a_fault_in_the_update_that_no_single_step_shows(tmp_path):
    target = Target(
        models.slow_average(tmp_path), "tensor", tmp_path / "out", ["precision=fp32", "check.tolerance.relative=0.01"]
    )
    faulty = target.model.copy()
    edit_output(faulty, "h_next", lambda g, state: state * 0.9998)
    faulty.tidy()
    step, reference = runner(lambda: faulty, None, {}), target.reference
    feeds = reference.samples.batch(reference.corners[1].shapes, 4)
    np.testing.assert_allclose(step(feeds)["h_next"], target.run(feeds)["h_next"], rtol=1e-3)
    assert reference.rollouts[0].judge(target.run, reference.criteria)[0][0].passed
    assert "worst step" in reference.rollouts[0].judge(step, reference.criteria)[0][0].problem


@pytest.mark.parametrize("fault", [{"position": "stuck"}, {"hidden": "both"}])
def test_a_wrong_position_or_mask_is_caught_along_the_continuation(fault, tmp_path):
    target = Target(models.decoder(tmp_path), "tensor", tmp_path / "out")
    (other := tmp_path / "other").mkdir()
    faulty = load_model(models.decoder(other, **fault).with_name("model.onnx"))
    for rollout in target.reference.rollouts:
        assert rollout.judge(target.run, target.reference.criteria)[0][0].passed
        assert not rollout.judge(runner(lambda: faulty, None, {}), target.reference.criteria)[0][0].passed


def test_a_decoder_goes_from_init_to_completions_and_perplexity(tmp_path):
    models.decoder(tmp_path)
    trt_pipeline("init", "model.onnx", "--samples", "prompts.txt", "-o", "new.yaml", cwd=tmp_path)
    written = yaml.safe_load((tmp_path / "new.yaml").read_text())
    assert written["state"] == {"past_key_values.*": "present.*"}
    assert [profile["past_key_values.*"]["max"][1] for profile in written["profiles"]] == [0, 511]
    bundle = run(tmp_path / "new.yaml", tmp_path / "out", until="build", overrides=["evaluate.text=prompts.txt"])
    assert {spec.dtype for spec in (*bundle.engine.inputs, *bundle.engine.outputs) if "key" in spec.name} == {"float16"}

    prompts, losses = [[1, *map(WORDS.index, prompt.split()), 2] for prompt in models.PROMPTS], []
    for tokens, result in zip(prompts, infer(bundle, text=models.PROMPTS, max_tokens=9, cpu=True), strict=True):
        losses += list(-log_softmax(models.decoder_logits(tokens), axis=1)[np.arange(len(tokens) - 1), tokens[1:]])
        assert result["tokens"] == models.decoder_logits(tokens + result["tokens"])[-10:-1].argmax(axis=1).tolist()
    assert bundle.manifest.evaluation.reference["perplexity"] == pytest.approx(np.exp(np.mean(losses)), rel=1e-4)
    with pytest.raises(InputError, match="512 with its continuation"):
        infer(bundle, text="a", max_tokens=600, cpu=True)


def test_sound_is_cut_into_frames_with_their_context_and_a_branch_is_fixed(tmp_path):
    graph = """g (float[B,T] wave, float[B,1] h0, int64 sr) => (float[B,T] y, float[B,1] hn) {
        fast = Equal(sr, rate) hn = Add(h0, one)
        y = If(fast) <then_branch = a () => (float[B,T] p) { p = Add(wave, h0) },
                      else_branch = b () => (float[B,T] q) { q = Neg(wave) }> }"""
    write(tmp_path / "model.onnx", graph, rate=np.int64(8000), one=np.float32(1))
    (tmp_path / "clips").mkdir()
    soundfile.write(tmp_path / "clips/a.wav", np.arange(1, 8) / 8, 8000)
    init = ("init", "model.onnx", "--samples", "clips", "--set", "samples.sample_rate=8000")
    assert "Set samples.frame" in trt_pipeline(*init, cwd=tmp_path, expect=2).stderr
    trt_pipeline(*init, "--set", "samples.frame=3", "--set", "samples.context=1", cwd=tmp_path)
    bundle = run(tmp_path / "model.yaml", tmp_path / "out", until="check")
    assert list(bundle.signature.inputs) == ["wave", "h0"]
    frames = np.array([[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 0, 0]]) / 8
    np.testing.assert_array_equal(infer(bundle, tmp_path / "clips")[0]["outputs"]["y"], frames + np.arange(3)[:, None])


@pytest.mark.parametrize(
    ("state", "message"),
    [("{h: h_nxt}", 'Did you mean "h_next"'), ("{x: y}", "has the state"), ("{k*: y}", "no input")],
)
def test_a_wrong_pair_is_named(state, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(models.slow_average(tmp_path), tmp_path / "out", until="check", overrides=[f"state={state}"])
