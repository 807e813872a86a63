"""Which input takes sound, and how a clip becomes it."""

from __future__ import annotations

from collections.abc import Mapping

from trt_pipeline.errors import InputError
from trt_pipeline.inputs.audio.settings import AUDIO, AudioConfig, AudioSettings
from trt_pipeline.inputs.metadata import AUDIO_KEY, stored
from trt_pipeline.records.signature import STATE, InputMeaning
from trt_pipeline.signature.evidence import InputEvidence

#: A fixed axis that is shorter than this holds features, and not the steps of a waveform.
_SHORTEST_WAVEFORM = 128


def recognise(evidence: InputEvidence, known: Mapping[str, InputMeaning]) -> dict[str, InputMeaning]:
    config = stored(evidence.model.metadata, AUDIO_KEY, AudioConfig) or AudioConfig()
    stated = [name for name in known if (kind := evidence.stated(name)) and kind.audio]
    is_told = stated or evidence.is_given("audio") or evidence.samples.sample_rate
    if any(meaning.kind == AUDIO for meaning in known.values()) or not (is_told or config.settings):
        return {}
    free = {name: meaning for name, meaning in known.items() if meaning.is_undecided}
    fitting = [name for name in stated or free if name in free and _could_take(free[name], config.settings)]
    if len(fitting) != 1:
        return {}
    [name] = fitting
    masks = [other for other, meaning in free.items() if _could_mask(meaning, free[name]) and "mask" in other.lower()]
    settings = _settings(evidence, config, name).model_copy(update={"mask": masks[0] if len(masks) == 1 else None})
    if any(meaning.kind == STATE for meaning in known.values()):
        recipe, fixed = evidence.samples, free[name].shape[-1]
        frame = recipe.frame or (fixed - recipe.context if fixed > recipe.context else None)
        settings = settings.model_copy(update={"frame": frame, "context": recipe.context})
    form = "log-mel spectrogram" if settings.log_mel else "waveform"
    because = f"{'its feature extractor makes' if config.settings else 'no other input can take'} a {form}"
    update = {"kind": AUDIO, "settings": settings.model_dump(exclude_none=True), "because": because}
    found = {name: free[name].model_copy(update=update)}
    if mask := settings.mask:
        found[mask] = free[mask].model_copy(update={"kind": "audio_mask", "because": "it is a mask for each step"})
    return found


def _could_take(meaning: InputMeaning, settings: AudioSettings | None) -> bool:
    """`[T]`, `[B,T]` or `[B,1,T]` for a waveform, and `[B,bins,T]` for a spectrogram."""
    if "float" not in meaning.dtype or not meaning.shape:
        return False
    *first, steps = meaning.shape
    if settings and settings.log_mel:
        return len(first) == 2 and first[1] in (-1, settings.log_mel.bins)
    return first[1:] in ([], [1]) and (steps == -1 or steps >= _SHORTEST_WAVEFORM)


def _could_mask(meaning: InputMeaning, audio: InputMeaning) -> bool:
    return "float" not in meaning.dtype and meaning.shape == (audio.shape[0], audio.shape[-1])


def _settings(evidence: InputEvidence, config: AudioConfig, name: str) -> AudioSettings:
    """The recipe's keys go over the model's own. A file's rate says nothing of what the model was trained on."""
    recipe = evidence.samples
    if not (rate := recipe.sample_rate or (config.settings and config.settings.sample_rate)):
        raise InputError(
            f'{config.unreadable or "the model came without a feature extractor"}. If "{name}" takes a waveform, set '
            "samples.sample_rate to the rate that the model was trained at. Otherwise give the samples as npz.",
            key=("samples",),
        )
    settings = (config.settings or AudioSettings(sample_rate=rate)).model_copy(update={"sample_rate": rate})
    return (
        settings
        if recipe.normalize_audio is None
        else settings.model_copy(update={"normalize": recipe.normalize_audio})
    )
