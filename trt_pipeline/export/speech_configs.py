"""What a speech model's feature extractor and vocabulary say, in our terms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trt_pipeline.inputs.audio.log_mel import LogMel
from trt_pipeline.inputs.audio.settings import AudioConfig, AudioSettings
from trt_pipeline.inputs.metadata import Vocabulary


def from_extractor(config: Mapping[str, Any]) -> AudioConfig:
    """The defaults are those of transformers' classes."""
    name, rate = config.get("feature_extractor_type", "Wav2Vec2FeatureExtractor"), config["sampling_rate"]
    if name == "WhisperFeatureExtractor":
        mel = LogMel(
            bins=config.get("feature_size", 80), window=config.get("n_fft", 400), hop=config.get("hop_length", 160)
        )
        return AudioConfig(settings=AudioSettings(sample_rate=rate, log_mel=mel))
    if name == "Wav2Vec2FeatureExtractor":
        return AudioConfig(settings=AudioSettings(sample_rate=rate, normalize=config.get("do_normalize", True)))
    return AudioConfig(unreadable=f"the model's {name} is neither Wav2Vec2's feature extractor nor Whisper's")


def ctc_vocabulary(ids: Mapping[str, Any], tokenizer: Mapping[str, Any], model: Mapping[str, Any]) -> Vocabulary | None:
    """From `vocab.json`, `tokenizer_config.json` and `config.json`. The padding token is CTC's blank."""
    ids = ids.get(tokenizer.get("target_lang") or "", ids)  # MMS has a vocabulary for each language
    if not any(name.endswith("CTC") for name in model.get("architectures") or ()) or not ids:
        return None
    if not all(isinstance(index, int) for index in ids.values()):
        return None

    def token(role: str, default: str) -> str:
        value = tokenizer.get(f"{role}_token") or default
        return str(value["content"] if isinstance(value, dict) else value)

    spelled = {
        token("word_delimiter", "|"): " ",
        token("pad", "<pad>"): "",
        token("bos", "<s>"): "",
        token("eos", "</s>"): "",
    }
    lower = tokenizer.get("do_lower_case", False)
    by_index = {index: spelled.get(text, text.lower() if lower else text) for text, index in ids.items()}
    count = model.get("vocab_size") or max(by_index) + 1
    return Vocabulary(tokens=[by_index.get(index, "") for index in range(count)], blank=model.get("pad_token_id") or 0)
