"""Label maps and pictures, from a recipe to the files that `infer` writes."""

import numpy as np
import pytest
from PIL import Image

from tests.kinds import models
from trt_pipeline import InputError, infer, run
from trt_pipeline.records.metrics import allowed_drop, drop


@pytest.mark.parametrize("surgery", ["[]", "[argmax]", "[argmax, {rename: {labels: map}}]"])
def test_a_segmenter_is_scored_and_answers_in_the_photos_pixels(surgery, tmp_path):
    bundle = run(models.segmenter(tmp_path), tmp_path / "out", until="build", overrides=[f"surgery={surgery}"])
    [output] = bundle.signature.outputs.values()
    assert (output.kind, output.dtype) == ("label_map", "uint8" if "argmax" in surgery else "float32")
    [result] = infer(bundle, tmp_path / "photos/0.png", output=tmp_path / "drawn", cpu=True)
    assert [path.rpartition("/")[2] for path in result["files"]] == ["0.png", "0.mask.png"]
    wanted, got = (np.asarray(Image.open(tmp_path / name)) for name in ("masks/0.png", "drawn/0.mask.png"))
    assert np.mean(wanted == got) > 0.97
    assert {one["name"]: one["share"] for one in result["segments"]}["red"] == np.mean(got == 1)

    infer(bundle, tmp_path / "photos", output=tmp_path / "drawn", cpu=True)
    wanted = np.array([Image.open(tmp_path / f"masks/{number}.png") for number in range(6)])
    got = np.array([Image.open(tmp_path / f"drawn/{number}.mask.png") for number in range(6)])
    overlaps = [np.sum((wanted == c) & (got == c)) / np.sum((wanted == c) | (got == c)) for c in range(4)]
    assert bundle.manifest.evaluation.final["miou"] == pytest.approx(np.mean(overlaps))
    assert bool(bundle.manifest.golden[0].context) == ("argmax" in surgery)


def test_pixels_of_255_are_ignored_and_other_masks_are_refused(tmp_path):
    recipe, path = models.segmenter(tmp_path), tmp_path / "masks/0.png"
    mask = np.asarray(Image.open(path))
    scores = []
    for wrong in (255, 3):
        Image.fromarray(np.where(mask == 1, np.uint8(wrong), mask)).save(path)
        scores.append(run(recipe, tmp_path / "out", until="check").manifest.evaluation.reference["miou"])
    assert scores[0] > scores[1] + 0.04
    for values, message in [(mask + 4, "has the value 7"), (models.COLOURS[mask], "has colours"), (mask.T, "48x96")]:
        Image.fromarray(values).save(path)
        with pytest.raises(InputError, match=message):
            run(recipe, tmp_path / "out", until="check")


def test_an_upscaler_takes_a_photo_of_any_size_and_gives_its_colours(tmp_path):
    bundle = run(models.upscaler(tmp_path), tmp_path / "out", until="check")
    levels = models.COLOURS[np.array([Image.open(path) for path in sorted((tmp_path / "masks").iterdir())])] / 255
    errors = np.mean((levels * 250 / 255 + 2 / 255 - levels) ** 2, axis=(1, 2, 3))
    assert bundle.manifest.evaluation.reference["psnr"] == pytest.approx(np.mean(-10 * np.log10(errors)), abs=1e-3)
    odd = Image.open(tmp_path / "photos/0.png").crop((0, 0, 77, 35))
    odd.save(tmp_path / "odd.jpg", quality=100)
    [result] = infer(bundle, tmp_path / "odd.jpg", output=tmp_path / "made")
    assert result["picture"] == [70, 154, 3]
    made = np.asarray(Image.open(tmp_path / "made/odd.png"), int)
    assert np.abs(made[::2, ::2] - np.asarray(Image.open(tmp_path / "odd.jpg"))).max() <= 3


def test_depth_comes_back_at_the_photos_size_with_its_values(tmp_path):
    bundle = run(models.depth(tmp_path), tmp_path / "out", until="check")
    [result] = infer(bundle, tmp_path / "photos/0.png", output=tmp_path / "made")
    assert result["picture"] == [48, 96]
    wanted = np.asarray(Image.open(tmp_path / "photos/0.png"))[..., 0] / 255 * 40 + 3
    assert np.median(np.abs(np.load(tmp_path / "made/0.npy") - wanted)) < 0.02


@pytest.mark.parametrize(
    ("metric", "before", "within", "beyond"),
    [("miou", 0.8, 0.795, 0.78), ("wer", 0.05, 0.055, 0.07), ("psnr", 30, 29.95, 29.8), ("perplexity", 40, 40.3, 40.5)],
)
def test_a_drop_is_in_each_metrics_own_terms(metric, before, within, beyond):
    assert 0 < drop(metric, before, within) < allowed_drop(metric, 0.01) < drop(metric, before, beyond)
