"""`make gpu-report`."""

import sys
from dataclasses import replace

import pytest

from benchmarks import gpu_report
from benchmarks.gpu_report import BARE, Result, Step
from trt_pipeline.pipeline.on_gpu import benchmark
from trt_pipeline.recipe.load import load_recipe


def python(name, code, **options):
    return Step(name, (sys.executable, "-c", code), **options)


def test_it_carries_on_past_a_failure_a_crash_and_a_hang(tmp_path):
    steps = [
        python("fails", "print('``` | why'); raise SystemExit(1)"),
        python("crashes", "import os; os.abort()"),
        python("hangs", "import time; time.sleep(60)", seconds=0.2),
        Step("absent", (str(tmp_path / "absent"),)),
        python("lacks", "raise SystemExit(3)"),
        python("works", "print('fine')"),
    ]
    results = gpu_report.report(steps, tmp_path / "report.md", 60)
    assert [result.status for result in results] == [*["failed"] * 4, "not run", "passed"]
    text = (tmp_path / "report.md").read_text()
    assert "\n``` | why\n````" in text and "| works | passed |" in text and "Not measured." in text


def test_it_stops_at_its_deadline(tmp_path):
    steps = [python("slow", "import time; time.sleep(60)"), python("late", "")]
    assert [result.status for result in gpu_report.report(steps, tmp_path / "r.md", 1.5)] == ["cut short", "not run"]


def test_a_detector_is_compared_with_the_bare_network(pretend_gpu, bundle):
    results = []
    for name, milliseconds in ((BARE, 100), ("quick", 108), ("slow", 112)):
        pretend_gpu.latency_ms = lambda shapes, milliseconds=milliseconds: milliseconds
        manifest = benchmark(bundle, batch_sizes=[8]).manifest
        results.append(Result(Step(name, adds_nms=name != BARE), "passed", "", manifest=manifest))
    assert [row[-1] for row in gpu_report.engine_rows(results)] == ["", "1.08, met", "1.12, MISSED"]
    untimed = replace(results[0], manifest=results[0].manifest.model_copy(update={"bench": None}))
    assert [row[-1] for row in gpu_report.engine_rows([untimed, results[1]])] == ["", ""]


def test_a_model_is_timed_with_and_without_optimize(pretend_gpu, bundle):
    results = []
    for variant, milliseconds in (("plain", 100), ("optimize", 80)):
        pretend_gpu.latency_ms = lambda shapes, milliseconds=milliseconds: milliseconds
        manifest = benchmark(bundle, batch_sizes=[8]).manifest
        results.append(Result(Step(f"yolov8n, {variant}"), "passed", "", manifest=manifest))
    timed, untimed, *_ = gpu_report.optimize_rows(results)
    assert (timed[0], *timed[3:]) == ("yolov8n", "0.80", "not run", "not run") and untimed[1] == "not measured"


def test_every_recipe_and_setting_is_valid(tmp_path):
    recipes = [step.command for step in gpu_report.plan_steps(tmp_path, tmp_path, tmp_path) if step.bundle]
    assert len(recipes) == 11 + 2 * len(gpu_report.TARGETS)
    for command in recipes:
        settings = [command[index + 1] for index, word in enumerate(command) if word == "--set"]
        if "tune" in command:
            settings = [word.removeprefix("--set=") for word in command if word.startswith("--set=")]
            assert load_recipe(command[command.index("tune") + 1], settings).bundle_name
        else:
            assert load_recipe(command[command.index("run") + 1], settings).bench.min_rounds == 5


@pytest.mark.slow
def test_the_demo_goes_as_far_as_this_host_allows(tmp_path):
    [demo] = [step for step in gpu_report.plan_steps(tmp_path, None, tmp_path) if step.name == "demo"]
    [result] = gpu_report.report([demo], tmp_path / "report.md", 300)
    assert result.status == ("passed" if result.manifest.bench else "built only")
