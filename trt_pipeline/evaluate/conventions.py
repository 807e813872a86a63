"""Trying the usual ways to scale pixels on the labels. A graph agrees with its model however wrongly both are fed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from trt_pipeline.inputs.image.conventions import CONVENTIONS
from trt_pipeline.inputs.image.settings import ImageSettings, image_settings
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.source import spread
from trt_pipeline.records.metrics import as_share, metric_label
from trt_pipeline.tasks.scoring import Scorer, drop_interval

#: The FP32 model's score with these inputs, on the samples with these numbers.
Score = Callable[[ModelInputs, Sequence[int]], Scorer]

#: Every convention is tried on this many photos, and the best of them on that many.
_SCREENED, _CONFIRMED = 16, 96
#: Another convention is far better if the recipe's reaches less than this share of its score.
_FAR = 0.8


def better_convention(inputs: ModelInputs, samples: int, own_share: float | None, score: Score) -> str:
    """What is wrong with the recipe's preprocessing, if another scores far better, and by more than chance."""
    images = [(name, one) for name, one in image_settings(inputs.signature).items() if one.preprocessing]
    if len(images) != 1 or own_share is None or own_share >= _FAR:
        return ""
    others = dict(_alternatives(inputs, *images[0]))
    few, more = spread(samples, _SCREENED), spread(samples, _CONFIRMED)
    screened = {keys: _main(score(other, few)) for keys, other in others.items()}
    best = max(screened, key=screened.__getitem__, default=None)
    if best is None or screened[best] <= _main(score(inputs, few)):
        return ""
    ours, theirs = score(inputs, more), score(others[best], more)
    if _main(ours) >= _FAR * _main(theirs) or drop_interval(theirs, ours, len(more))[0] <= 0:
        return ""
    own, other = (side.metrics()[side.main] for side in (ours, theirs))
    return (
        f"the model has {metric_label(ours.main)} {own:.3g} on {len(more)} photos as the recipe prepares them, "
        f"and {other:.3g} with {best}. Set those keys under samples, or what the model was trained with."
    )


def _main(scorer: Scorer) -> float:
    return as_share(scorer.main, scorer.metrics()[scorer.main]) or 0


def _alternatives(inputs: ModelInputs, name: str, image: ImageSettings) -> Iterator[tuple[str, ModelInputs]]:
    """By their keys. Bytes can only be taken in another order, since the graph scales them."""
    plan, meaning = image.preprocessing, inputs.signature.inputs[name]
    assert plan
    swapped = {"rgb": "bgr", "bgr": "rgb"}.get(plan.channel_order)
    changes: list[dict[str, object]] = [{"channel_order": swapped}] if swapped else []
    for convention in CONVENTIONS.values() if meaning.dtype != "uint8" else ():
        if swapped or len(convention.mean or ()) == 1:
            changes.append(convention.model_dump(exclude_none=True))
    for change in changes:
        figures = {
            key: value * (image.channels // len(value)) for key, value in change.items() if isinstance(value, list)
        }
        if (other := plan.model_copy(update=change | figures)) != plan:
            changed = image.model_copy(update={"preprocessing": other}).meaning(meaning, meaning.because)
            signature = inputs.signature.model_copy(update={"inputs": inputs.signature.inputs | {name: changed}})
            keys = ", ".join(f"{key}: {'1/255' if value == 1 / 255 else value}" for key, value in change.items())
            yield keys, replace(inputs, signature=signature)
