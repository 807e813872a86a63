import shutil

import pytest
from pydantic import ValidationError

from tests.nightly.bundles import changed, write_recipe
from trt_pipeline import InputError, run
from trt_pipeline.bundle.manifest import StageRecord
from trt_pipeline.nightly.gates import compare
from trt_pipeline.nightly.options import Thresholds
from trt_pipeline.records.source import Tokenization


def failures(report):
    return {finding.title: finding.detail for finding in report.findings if finding.verdict == "fail"}


def gates(report, verdict):
    return {finding.gate for finding in report.findings if finding.verdict == verdict}


@pytest.fixture
def rerun(recipe, tmp_path):
    return lambda *overrides, until="check": run(
        recipe, tmp_path / str(hash(overrides)), until=until, overrides=overrides
    )


def test_a_moved_copy_passes_and_says_that_nothing_was_timed(baseline, tmp_path):
    report = compare(shutil.copytree(baseline.path, tmp_path / "moved"), baseline)
    assert (report.verdict, report.differences) == ("pass", [])
    assert gates(report, "not_run") == {"latency", "throughput"}
    assert compare(baseline, baseline, Thresholds(strict=True)).verdict == "fail"
    assert compare(baseline, baseline, Thresholds(strict=True, ignore=["latency", "throughput"])).verdict == "pass"


def test_falling_back_to_fp32_loses_coverage(baseline, rerun):
    candidate = rerun("precision=fp32", until="build")
    report = compare(baseline, candidate)
    assert "the candidate is FP32" in failures(report)["coverage: weights"]
    plan = next(finding for finding in report.findings if finding.gate == "plan_size")
    assert (plan.baseline, plan.candidate) == (baseline.plan.stat().st_size, candidate.plan.stat().st_size)
    assert "accuracy" in gates(report, "pass")
    changes = {(entry.kind, entry.name): (entry.baseline, entry.candidate) for entry in report.differences}
    assert changes["recipe", "precision.type"] == ("fp16", "fp32")
    assert not any(kind == "model" for kind, _ in changes)


def test_a_coarser_type_loses_accuracy_though_it_passes_its_own_check(baseline, rerun):
    report = compare(baseline, rerun("precision=bf16"))
    assert list(failures(report)) == ["accuracy: graph y, relative error"]
    assert not failures(compare(baseline, rerun("precision=bf16"), Thresholds(accuracy="5000%")))


def test_errors_on_other_samples_are_not_called_a_regression(baseline, rerun):
    report = compare(baseline, rerun("precision=bf16", "samples=noise"))
    assert list(failures(report)) == ["contract: samples"]  # it is fit only for timing
    assert "accuracy" in gates(report, "inconclusive")


def test_new_weights_are_listed_with_the_answers_that_they_change(baseline, tmp_path):
    report = compare(baseline, run(write_recipe(tmp_path, seed=1), tmp_path / "out", until="check"))
    names = [entry.name for entry in report.differences if entry.kind == "model"]
    assert names == ["graphs/export.onnx", "the reference's y for the same samples"]


def test_a_candidate_without_an_engine_is_inconclusive_not_passed(baseline, rerun):
    report = compare(baseline, rerun())
    assert report.verdict == "inconclusive"
    assert gates(report, "inconclusive") == {"fusions", "plan_size", "activation_memory"}


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("batch.max=3", {"contract: profile 0 of x"}),
        ("batch.min=2", {"contract: profile 0 of x"}),
        ("batch.max=8", set()),
        ("batch.opt=3", set()),
        ("surgery=[rename: {y: z}]", {"contract: output y", "contract: output z"}),
    ],
)
def test_the_contract_may_widen_but_not_change(baseline, rerun, override, expected):
    assert set(failures(compare(baseline, rerun(override)))) == expected


def test_the_contract_covers_types_order_classes_and_preprocessing(demo_bundle):
    manifest = demo_bundle.manifest
    ((name, plan),) = manifest.preprocessing.items()
    candidate = changed(
        demo_bundle,
        engine={
            "inputs": [manifest.engine.inputs[0].model_copy(update={"dtype": "float16"})],
            "outputs": manifest.engine.outputs[::-1],
        },
        class_names=manifest.class_names[::-1],
        preprocessing={name: plan.model_copy(update={"channel_order": "bgr"})},
    )
    subjects = [f"input {name}", "order of outputs", f"preprocessing of {name}", "class names"]
    assert list(failures(compare(demo_bundle, candidate))) == [f"contract: {subject}" for subject in subjects]


@pytest.mark.parametrize(("field", "gate"), [("size_bytes", "plan_size"), ("activation_bytes", "activation_memory")])
def test_sizes_may_grow_by_a_tenth(baseline, field, gate):
    before, at_limit, over = (changed(baseline, engine={field: size}) for size in (1000, 1100, 1101))
    assert compare(before, at_limit).verdict == compare(over, before).verdict == "pass"
    assert list(failures(compare(before, over))) == [gate]
    assert compare(before, over, Thresholds(**{gate: "11%"})).verdict == "pass"


def test_lost_fusions_fail_wherever_they_were_lost(demo_bundle):
    engine, (norms, attention, *rest) = demo_bundle.manifest.engine, demo_bundle.manifest.passes
    one_norm = norms.model_copy(update={"rewrote": norms.rewrote[:1]})
    before = changed(demo_bundle, engine={"fused_attentions": 1})
    assert failures(compare(before, changed(before, passes=[one_norm, attention, *rest]))) == {
        "fusions: fuse_layer_norm": "2 to 1"
    }
    unfused = changed(before, engine={"fused_attentions": 0})
    assert list(failures(compare(before, unfused))) == ["fusions: attention kernels"]
    as_plugin = attention.model_copy(update={"details": {"target": "plugin"}})
    assert not failures(compare(before, changed(unfused, passes=[norms, as_plugin, *rest])))
    report = compare(before, changed(before, engine={"kernels": engine.kernels * 2}))
    assert list(failures(report)) == ["fusions: kernels"]
    assert {entry.kind for entry in report.differences} == {"kernel"}


def test_detections_that_vanish_on_the_same_samples_fail(demo_bundle):
    trials = [
        trial.model_copy(update={"comparisons": [trial.comparisons[0].model_copy(update={"empty": True})]})
        for trial in demo_bundle.manifest.check.trials
    ]
    empty = changed(demo_bundle, check={"trials": trials})
    assert list(failures(compare(demo_bundle, empty))) == ["accuracy: graph detections"]
    assert compare(empty, empty).verdict == "inconclusive"


def test_a_failed_bundle_fails_as_a_candidate_and_is_refused_as_a_baseline(baseline):
    failed = changed(baseline, stages=baseline.manifest.stages | {"verify": StageRecord(status="failed", reason="NaN")})
    assert failures(compare(baseline, failed)) == {"stages: verify": "NaN"}
    with pytest.raises(InputError, match="cannot be a baseline"):
        compare(failed, baseline)


def test_tool_versions_are_listed_but_fail_nothing(baseline):
    report = compare(baseline, changed(baseline, tools=baseline.manifest.tools | {"onnx": "99"}))
    assert report.verdict == "pass"
    assert [(entry.kind, entry.name, entry.candidate) for entry in report.differences] == [("tool", "onnx", "99")]


@pytest.mark.parametrize("value", [10, -0.1, "nan", True, "ten"])
def test_unclear_thresholds_are_refused(value):
    with pytest.raises(ValidationError):
        Thresholds(plan_size=value)


def test_another_tokenizer_breaks_the_contract(baseline):
    def with_tokenizer(digest, max_length=128):
        steps = Tokenization.model_construct(tokenizer="tokenizer.json", max_length=max_length)
        return changed(baseline, tokenization=steps, files=baseline.manifest.files | {"tokenizer.json": digest})

    assert compare(with_tokenizer("a"), with_tokenizer("a")).verdict == "pass"
    [finding] = compare(with_tokenizer("a"), with_tokenizer("b", 64)).objections
    assert finding.detail == "max_length 128 became 64, the tokenizer's file a became b"
