"""The recognisers of inputs, in the order in which they are asked."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from trt_pipeline.records.signature import InputMeaning
from trt_pipeline.signature.evidence import InputEvidence
from trt_pipeline.signature.inputs import audio, image, image_size, lengths, state, tokens

#: From the evidence and what is decided so far, the new meanings of the inputs that it has something to say about.
#: It gives a kind only to an input that `is_undecided`, and follows `InputEvidence.stated`. It is asked again after a
#: pass that changes the inputs' names or shapes.
Recogniser = Callable[[InputEvidence, Mapping[str, InputMeaning]], Mapping[str, InputMeaning]]

RECOGNISERS: tuple[Recogniser, ...] = (
    state.recognise,
    audio.recognise,
    image.recognise,
    image_size.recognise,
    tokens.recognise,
    lengths.recognise,
)
