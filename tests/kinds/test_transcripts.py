"""Speech and lines of text."""

import jiwer
import numpy as np
import pytest
import soundfile
import yaml

from tests.command import trt_pipeline
from tests.graphs import parse
from tests.kinds import models
from tests.samples import samples_for
from trt_pipeline import InputError, infer, run
from trt_pipeline.inputs.audio.log_mel import LogMel


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listener")
    return run(models.listener(folder), folder / "out", until="check")


def test_the_vocabulary_comes_from_the_model_and_case_and_punctuation_do_not_count(listener):
    assert listener.signature.outputs["logits"].settings["vocabulary"] == ["", "A", "B", "C", " "]
    assert listener.manifest.evaluation.final == {"wer": 0, "cer": 0}


@pytest.mark.parametrize(("ending", "rate"), [("wav", 8000), ("FLAC", 44100), ("mp3", 22050), ("ogg", 48000)])
def test_any_format_and_rate_in_stereo(listener, ending, rate, tmp_path):
    sound = models.tones("cab a", rate)
    soundfile.write(tmp_path / f"clip.{ending}", np.stack([0 * sound, sound], axis=1), rate)
    assert infer(listener, tmp_path / f"clip.{ending}")[0]["transcript"] == "CAB A"


def test_a_clip_that_is_too_long_or_damaged_is_named(listener, tmp_path):
    soundfile.write(tmp_path / "long.wav", np.zeros(24000), 16000)
    with pytest.raises(InputError, match=r"long.wav is 1.5 s long, and the engine takes at most 1 s"):
        infer(listener, tmp_path / "long.wav")
    (tmp_path / "broken.wav").write_text("RIFF")
    with pytest.raises(InputError, match=r"cannot read the sound in .*broken\.wav"):
        infer(listener, tmp_path / "broken.wav")


@pytest.mark.parametrize("row", ["{}.wav|raw|{}", "{} {}", "clips/{}.wav\t{}"])
def test_the_error_rates_are_jiwers_for_tables_without_a_header(row, tmp_path):
    recipe, said = models.listener(tmp_path), ["ab c", "cab c", "a b", "c b", "ab", "ccab a"]
    (tmp_path / "texts.txt").write_text("\n".join(row.format(*pair) for pair in enumerate(said)))
    scores = run(recipe, tmp_path / "out", until="check", overrides=["evaluate.labels=texts.txt"]).manifest.evaluation
    assert scores.final == pytest.approx({"wer": jiwer.wer(said, models.TEXTS), "cer": jiwer.cer(said, models.TEXTS)})


def test_init_takes_the_lengths_from_the_clips(tmp_path):
    models.listener(tmp_path)
    trt_pipeline("init", "model.onnx", "--samples", "clips", "-o", "new.yaml", cwd=tmp_path)
    [profile] = yaml.safe_load((tmp_path / "new.yaml").read_text())["profiles"]
    assert profile["input_values"] == {"min": [1, 2560], "opt": [1, 5120], "max": [1, 16000]}


def test_a_rate_is_never_guessed_and_a_mask_marks_the_padding(tmp_path):
    soundfile.write(tmp_path / "a.wav", models.tones("a"), 16000)
    model = parse("g (float[B,T] x, int64[B,T] mask) => (float[B,T] y) { m = Cast<to=1>(mask) y = Mul(x, m) }")
    with pytest.raises(InputError, match=r"set samples\.sample_rate"):
        samples_for(model, audio=tmp_path)
    feeds = samples_for(model, audio=tmp_path, sample_rate=8000).batch({"x": (1, 1000), "mask": (1, 1000)}, 0)
    assert feeds["mask"].sum() == 640 and not feeds["x"][0, 640:].any()
    assert np.abs(feeds["x"]).max() == pytest.approx(0.5, abs=0.03)


def test_a_tone_lights_its_own_mel_band():
    """On Slaney's scale 1,000 Hz is 15 of the 45.2 mels up to 8,000 Hz, so it peaks in band 26 of 80."""
    spectrogram = LogMel(bins=80, window=400, hop=160).of(np.sin(np.arange(16000) * np.pi / 8), 16000)
    assert spectrogram.shape == (80, 100) and spectrogram[:, 50].argmax() == 26
    assert np.ptp(spectrogram) == pytest.approx(2)


def test_lines_keep_their_aspect_and_are_padded_on_the_right(tmp_path):
    bundle = run(models.line_reader(tmp_path), tmp_path / "out", until="check")
    assert bundle.manifest.evaluation.final == {"wer": 0, "cer": 0}
    for text in ("c", "abccba", "abcabca"):
        models.line(text, 10).save(tmp_path / f"{text}.png")
    assert [one["transcript"] for one in infer(bundle, [tmp_path / "c.png", tmp_path / "abccba.png"])] == [
        "c",
        "abccba",
    ]
    with pytest.raises(InputError, match=r"\[1,3,48,672\]"):
        infer(bundle, tmp_path / "abcabca.png")
