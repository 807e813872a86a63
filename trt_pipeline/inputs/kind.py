"""What a kind of input is. Each kind's module defines one `KIND`, which `registry.py` lists."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.source import Batch, Sample, Source
from trt_pipeline.records.signature import Signature
from trt_pipeline.records.source import Tokenization
from trt_pipeline.shapes import Array, Shape, TensorSpec


@dataclass(frozen=True)
class ModelInputs:
    """All that a kind may know of the model, whether that is a graph in a run or a finished bundle."""

    signature: Signature
    options: SampleOptions
    #: The graph's. A bundle has none: its options name its own files.
    metadata: Mapping[str, str] = field(default_factory=dict)
    #: A bundle's.
    tokenization: Tokenization | None = None

    @property
    def specs(self) -> list[TensorSpec]:
        return self.signature.input_specs

    def without(self, names: Collection[str]) -> ModelInputs:
        others = {name: meaning for name, meaning in self.signature.inputs.items() if name not in names}
        return replace(self, signature=self.signature.model_copy(update={"inputs": others}))

    def __str__(self) -> str:
        return ", ".join(map(str, self.specs))


@dataclass(frozen=True)
class FileKind:
    """A kind of input that is made from the user's files."""

    #: The key under `samples` that names them.
    key: str
    #: What to call them in a message, such as "a folder of images".
    description: str
    #: Whether a file, or a folder's content, is of this kind.
    matches: Callable[[Path], bool]
    #: The samples in a file or a folder. If the flag is set, one that cannot be read is an error and not skipped.
    read: Callable[[Path, SampleOptions, bool], Sequence[Sample]]
    #: Those samples as batches for the inputs of this kind. An `InputError` says why the model takes none.
    open: Callable[[ModelInputs, Sequence[Sample]], Source]
    #: The files that hold those samples.
    files: Callable[[Path], Sequence[Path]] = lambda path: [path]


@dataclass(frozen=True)
class DerivedKind:
    """A kind of input that follows from the batch of another, its meaning's `source`, as sizes and lengths do."""

    #: As in `InputMeaning.kind`.
    name: str
    #: The named input's value, of this shape. The batch has the other feeds, and their samples unless they are seeded.
    derive: Callable[[Signature, str, Batch, Shape], Array]
