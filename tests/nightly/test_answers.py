"""The gates that look at what a model says: `answers` and `metrics`."""

import numpy as np
import pytest

from tests.nightly.bundles import changed, write_recipe
from trt_pipeline import Thresholds, compare, run
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.nightly import gate_formats, ranking, suite_formats
from trt_pipeline.nightly.results import HistoryEntry, JobResult, SuiteResult
from trt_pipeline.records.evaluation import Evaluation

ONLY_ANSWERS = Thresholds(answers=True, ignore=["accuracy", "coverage", "fusions", "plan_size", "activation_memory"])


def checked(folder, seed=0, *, other_samples=False, overrides=()):
    recipe = write_recipe(folder, seed)
    if other_samples:
        np.savez(folder / "in.npz", x=np.random.default_rng(1).normal(size=(5, 64)))
    return run(recipe, folder / "out", until="check", overrides=overrides)


def verdicts(report, gate):
    return [finding.verdict for finding in report.findings if finding.gate == gate]


@pytest.mark.parametrize("other_samples", [False, True])
def test_other_weights_fail_whatever_the_samples_and_the_candidates_limits(baseline, tmp_path, other_samples):
    retrained = checked(tmp_path, 1, other_samples=other_samples, overrides=["check.tolerance.relative=100"])
    report = compare(baseline, retrained, ONLY_ANSWERS)
    assert (report.verdict, verdicts(report, "answers")) == ("fail", ["fail"] * (1 + other_samples))
    assert gate_formats.headline(report).endswith("The source model changed.")

    unasked = compare(baseline, retrained)
    assert unasked.source_changed and not verdicts(unasked, "answers")
    for text in (gate_formats.as_text(unasked), gate_formats.as_markdown(unasked), gate_formats.as_junit(unasked)):
        assert "The source model changed, and its answers were not compared" in text


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_the_same_model_passes_on_other_samples_and_in_another_precision(baseline, tmp_path, precision):
    same = checked(tmp_path, other_samples=True, overrides=[f"precision={precision}"])
    for report in (compare(baseline, same, ONLY_ANSWERS), compare(same, baseline, ONLY_ANSWERS)):
        assert verdicts(report, "answers") == ["pass"] * 2 and not report.source_changed


def test_a_detector_that_finds_less_fails(demo_bundle, tmp_path):
    fewer = run(DEMO_RECIPE, tmp_path / "out", until="check", overrides=["surgery.nms.score_threshold=0.99"])
    assert verdicts(compare(demo_bundle, demo_bundle, ONLY_ANSWERS), "answers") == ["pass"]
    [finding] = [one for one in compare(demo_bundle, fewer, ONLY_ANSWERS).findings if one.gate == "answers"]
    assert finding.verdict == "fail" and "lost class" in finding.detail


def test_a_bundle_with_other_inputs_is_no_evidence(baseline, demo_bundle):
    assert verdicts(compare(baseline, demo_bundle, ONLY_ANSWERS), "answers") == ["inconclusive"] * 2


def scored(bundle, final, engine=None, labels="a"):
    metrics = {"reference": {"top1": 0.8}, "final": {"top1": final}, "engine": engine and {"top1": engine}}
    evaluation = Evaluation(metric="top1", samples=100, drop=0.8 - final, drop_interval=(0, 0), **metrics)
    return changed(bundle, evaluation=evaluation, inputs=bundle.manifest.inputs | {"evaluate/labels": labels})


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        ((0.795, 0.9), ["pass", "pass"]),
        ((0.79, 0.8), ["fail", "pass"]),
        ((0.8, 0.7), ["pass", "fail"]),
        ((0.8, None), ["pass", "inconclusive"]),
        ((0.5, 0.9, "b"), ["inconclusive"] * 2),
    ],
)
def test_a_drop_in_a_metric_fails_on_the_same_labels(baseline, candidate, expected):
    assert verdicts(compare(scored(baseline, 0.8, 0.8), scored(baseline, *candidate)), "metrics") == expected


def test_a_candidate_that_was_not_evaluated_does_not_pass(baseline):
    assert verdicts(compare(scored(baseline, 0.8), baseline), "metrics") == ["inconclusive"]
    assert verdicts(compare(baseline, scored(baseline, 0.1)), "metrics") == []


def test_a_suite_shows_the_metric_its_trend_and_a_changed_model(baseline, tmp_path):
    gates = compare(baseline, baseline).model_copy(update={"source_changed": True})
    figures = ranking.figures(scored(baseline, 0.79).manifest)
    job = JobResult(name="m/v", model="m", variant="v", status="passed", figures=figures, bundle="b", gates=gates)
    result = SuiteResult(name="s", folder=str(tmp_path), run="1", started="2026-01-02T03:04:05+00:00", jobs=[job])
    page = suite_formats.as_html(result, [HistoryEntry(suite="s", run="1", started=result.started, jobs=[job])] * 2)
    for text in (suite_formats.as_text(result), suite_formats.as_markdown(result), page):
        assert "top-1 0.7900 (-0.0100)" in text and "The source model changed since the baseline in m/v" in text
    assert "Accuracy on the labels" in page


@pytest.mark.slow
def test_a_quantised_bundle_is_compared_within_its_own_limits_and_must_stay_quantised(tmp_path):
    fp16, int8 = (
        run(DEMO_RECIPE, tmp_path / name, until="check", overrides=[f"precision={name}"]) for name in ("fp16", "int8")
    )
    for pair in ((fp16, int8), (int8, fp16), (int8, int8)):
        assert set(verdicts(compare(*pair, ONLY_ANSWERS), "answers")) == {"pass"}
    assert "fail" not in verdicts(compare(fp16, int8), "coverage")
    assert "coverage: int8 multiplications" in [finding.title for finding in compare(int8, fp16).objections]
