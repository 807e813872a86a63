import base64
import io
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.nightly.bundles import HOSTILE, changed, write_recipe
from tests.report.pages import Page, hostile_bundle
from trt_pipeline import StageFailed, run
from trt_pipeline.bundle.manifest import STAGES, StageRecord
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.records.surgery import PassRecord
from trt_pipeline.report.bundle_page import render_report, verdict
from trt_pipeline.report.labels import Box, place_labels
from trt_pipeline.report.pictures import sample_pictures


def page_of(folder):
    return Page((folder / "report.html").read_text(encoding="utf-8"))


def test_the_verdict_comes_first_and_says_what_did_not_run(demo_bundle):
    page = page_of(demo_bundle.path)
    assert (
        " ".join(page.sections) == "verdict samples signature stages accuracy precision passes work engine speed origin"
    )
    assert "not yet verified on a GPU" in page.sections["verdict"]
    assert "Not run: verify, bench" in page.sections["verdict"]
    assert "Not measured" in page.sections["speed"]


def test_the_page_gives_each_reason_rewrite_and_kernel(demo_bundle):
    manifest, sections = demo_bundle.manifest, page_of(demo_bundle.path).sections
    assert all(f"{node.node} {node.op}" in sections["precision"] for node in manifest.precision.kept_fp32)
    assert all(node.reason in sections["precision"] for node in manifest.precision.kept_fp32)
    assert all(rewrite.description in sections["passes"] for record in manifest.passes for rewrite in record.rewrote)
    assert all(kernel.name[:100] in sections["engine"] for kernel in manifest.engine.kernels)


def test_a_passes_findings_are_written_in_words(demo_bundle):
    details = {
        "class_axis": 2,
        "unroll": None,
        "fit": {"size": [32, 24], "scale": 1 / 255, "antialias": False},
        "x": [],
    }
    page = Page(render_report(changed(demo_bundle, passes=[PassRecord(name="p", rewrote=[], details=details)])))
    assert page.sections["passes"].endswith("class axis2 fitsize (32, 24), scale 0.00392157, antialias no")


def test_the_labels_of_a_crowd_stay_apart_and_inside_the_picture():
    corners = np.random.default_rng(0).uniform(-20, 300, (40, 2))
    boxes = [Box(x, y, 60, 90, 0, f"person {n}") for n, (x, y) in enumerate([*corners[:1].repeat(3, 0), *corners])]
    labels = place_labels(boxes, (320, 240))
    assert [label.text for label in labels[:3]] == ["person 0", "person 1", "person 2"] and len(labels) > 8
    covered = np.zeros((240, 320), int)
    for label in labels:
        assert label.x >= 0 and label.y >= 0 and label.x + label.width <= 320.01 and label.y + label.height <= 240.01
        covered[round(label.y) : round(label.y + label.height), round(label.x) : round(label.x + label.width)] += 1
    assert covered.max() == 1


def test_only_a_verified_engine_without_warnings_is_green(demo_bundle):
    verified = changed(demo_bundle, stages=dict.fromkeys(STAGES, StageRecord(status="passed")))
    weak = changed(verified, check={"warnings": ["no sample had a detection"]})
    assert [verdict(bundle.manifest).tone for bundle in (demo_bundle, verified, weak)] == [
        "partial",
        "passed",
        "partial",
    ]


def test_a_bundle_from_noise_is_for_timing_only_even_once_verified(demo_bundle):
    verified = changed(demo_bundle, stages=dict.fromkeys(STAGES, StageRecord(status="passed")))
    found = verdict(changed(verified, precision={"timing_only": True}).manifest)
    assert (found.tone, found.headline) == ("partial", "For timing only")


@pytest.mark.parametrize(("until", "headline"), [("export", "Not checked"), ("check", "not built, with warnings")])
def test_a_run_that_stops_early_has_a_report(tmp_path, until, headline):
    overrides = ["samples.npz=null", "precision=fp32"]
    text = page_of(run(write_recipe(tmp_path), tmp_path / "out", until=until, overrides=overrides).path).sections[
        "verdict"
    ]
    assert headline in text and f"stopped after {until}" in text
    assert ("seeded random values" in text) == (until == "check")


def test_a_failed_run_has_a_report_with_the_reason(tmp_path):
    overrides = ["check.tolerance.relative=1e-12", "precision.max_promoted=0"]
    with pytest.raises(StageFailed) as failure:
        run(write_recipe(tmp_path), tmp_path / "out", overrides=overrides)
    text = page_of(failure.value.bundle).sections["verdict"]
    assert text.startswith("Failed at precision") and "1e-12" in text


def test_pictures_show_the_samples_with_boxes_on_what_was_drawn(demo_bundle):
    pictures = sample_pictures(demo_bundle)
    assert len({picture.name for picture in pictures}) == 8
    for picture in pictures:
        original = Image.open(DEMO_RECIPE.parent / "samples" / picture.name).convert("RGB")
        shown = Image.open(io.BytesIO(base64.b64decode(picture.jpeg)))
        assert np.abs(np.asarray(shown, float) - np.asarray(original.resize(shown.size))).mean() < 8
        oracle, candidate = (
            [[b.x, b.y, b.width, b.height] for b in side] for side in (picture.oracle, picture.candidate)
        )
        assert np.allclose(sorted(oracle), sorted(candidate), atol=1)
    assert sum(len(picture.oracle) for picture in pictures) > 8


@pytest.fixture
def copy(demo_bundle, tmp_path):
    return Bundle(shutil.copytree(demo_bundle.path, tmp_path / "copy"), demo_bundle.manifest)


def test_after_a_failure_the_sample_that_differs_comes_first(copy):
    case, check = copy.manifest.golden[-1], copy.manifest.check
    counts = np.load(copy.file(case.actual["num_detections"]))
    slot = int(np.flatnonzero(counts)[-1])
    counts[slot] -= 1
    np.save(copy.file(case.actual["num_detections"]), counts)
    wrong = check.trials[-1].comparisons[0].model_copy(update={"passed": False})
    first = sample_pictures(
        changed(copy, check={"trials": [check.trials[-1].model_copy(update={"comparisons": [wrong]})]})
    )[0]
    assert (first.name, len(first.candidate)) == (case.samples[slot], len(first.oracle) - 1)


@pytest.mark.parametrize("spoil", [lambda boxes: boxes * np.nan, lambda boxes: boxes[:, 0]], ids=["nan", "shape"])
def test_a_candidate_with_broken_outputs_still_gets_its_pictures(copy, spoil):
    for case in copy.manifest.golden:
        path = copy.file(case.actual["detection_boxes"])
        np.save(path, spoil(np.load(path)))
    pictures = sample_pictures(copy)
    assert any(picture.oracle for picture in pictures) and not any(picture.candidate for picture in pictures)


def test_a_detector_with_array_samples_gets_pictures_too(demo_bundle):
    assert len(sample_pictures(changed(demo_bundle, preprocessing={}))) == 8


def test_names_stay_text_and_nothing_is_fetched(demo_bundle):
    page = Page(render_report(hostile_bundle(demo_bundle)))
    assert not {"img", "script"} & set(page.tags)
    assert all(link.startswith("data:") for link in page.links)
    for section in ("verdict", "samples", "accuracy", "precision", "passes", "work", "engine", "speed", "origin"):
        assert (
            HOSTILE.partition("\x1b")[0].replace('"', '\\"' if section == "origin" else '"') in page.sections[section]
        )


@pytest.mark.parametrize("surgery", ["[yolo_split, nms: {method: onnx, outputs: flat}]", "[]"], ids=["flat", "raw"])
def test_other_kinds_of_output_get_their_pictures(tmp_path, surgery):
    overrides = [f"surgery={surgery}", "precision=fp32", "batch=2", "samples.limit=2"]
    pictures = sample_pictures(run(DEMO_RECIPE, tmp_path / "out", until="check", overrides=overrides))
    assert len(pictures) == 2
    assert all(picture.oracle and bool(picture.candidate) == ("nms" in surgery) for picture in pictures)
