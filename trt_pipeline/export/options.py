"""The recipe's `source` section."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from trt_pipeline.errors import quoted
from trt_pipeline.export.locations import HubFile, Url, parse_factory, parse_location
from trt_pipeline.records.comparison import Tolerance
from trt_pipeline.schema import AnyCase, Options, RecipePath, resolve_path
from trt_pipeline.urls import is_url

#: File names that say nothing about the model, so that its folder names the bundle instead.
_GENERIC_NAMES = {"model", "onnx", "inference", "saved_model", "weights", "best", "last"}
#: An export only reorders FP32 arithmetic.
_RELATIVE = 1e-4


def _checksum(value: Any) -> str:
    digits = value.strip().lower().removeprefix("sha256:") if isinstance(value, str) else ""
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("a SHA-256 is 64 hexadecimal digits, as sha256sum prints them, in quotes")
    return digits


def _checksums(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _checksum(digits) for name, digits in value.items()}
    return None if value is None else _checksum(value)


def _axis(size: Any) -> int | str:
    if isinstance(size, str) and re.fullmatch(r"-?\d+", size):
        size = int(size)
    if (isinstance(size, str) and size.isidentifier()) or (type(size) is int and (size > 0 or size == -1)):
        return size
    raise ValueError(f"an axis is a size, or -1 or a name if it is dynamic, but not {size!r}")


def _anchored(text: str, info: ValidationInfo) -> str:
    return str(resolve_path(Path(text), info))


def _hub_name(text: str) -> str:
    if is_url(text):
        raise ValueError("this takes a model's name, such as owner/repo, and not a URL")
    return text


def _anchored_if_local(text: str, info: ValidationInfo) -> str:
    """A name stays a name, unless it is written as a path or there is such a folder beside the recipe."""
    path = resolve_path(Path(text), info)
    return str(path) if text.startswith((".", "~", "/")) or (path / "config.json").is_file() else text


Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
Name = Annotated[Text, Field(min_length=1)]
DataType = Literal["float32", "float16", "float64", "int64", "int32", "int8", "uint8", "bool"]


class InputOptions(Options):
    shape: list[Annotated[int | str, BeforeValidator(_axis)]] | None = None
    """-1 or a name marks a dynamic axis. Axes of one name have one size."""
    dtype: Annotated[DataType, AnyCase] | None = None
    """By default what the model declares, or else `float32`."""
    values: tuple[float, float] | None = None
    """The lowest and highest of the random values on which the export is compared with the framework."""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        return {"shape": data} if isinstance(data, list | tuple) else {} if data is None else data

    @model_validator(mode="after")
    def _ordered(self) -> InputOptions:
        if self.values and self.values[0] > self.values[1]:
            raise ValueError("values must be [lowest, highest]")
        return self


class FrameworkOptions(Options):
    """What every exporter takes."""

    python: Name | None = None
    """The interpreter that has the framework: a path, a virtual environment or a command."""
    inputs: dict[str, InputOptions] = {}
    """Shapes and types by input name."""
    outputs: list[Name] = []
    """The outputs to keep. For a PyTorch model whose outputs have no names, their names."""
    sizes: dict[str, tuple[PositiveInt, PositiveInt]] = {}
    """The two sizes at which to compare a dynamic axis, by its name."""
    opset: Annotated[int, Field(ge=11)] | None = None
    tolerance: Tolerance = Tolerance(relative=_RELATIVE)
    """How far the ONNX graph may be from the framework. Other limits add to `relative`."""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        return {"model": data} if isinstance(data, str | Path) else data

    @field_validator("tolerance")
    @classmethod
    def _keep_relative(cls, tolerance: Tolerance) -> Tolerance:
        return tolerance.model_copy(update={"relative": _RELATIVE}) if tolerance.relative is None else tolerance

    @field_validator("python")
    @classmethod
    def _anchor_python(cls, text: str | None, info: ValidationInfo) -> str | None:
        if text is None or (Path(text).name == text and not resolve_path(Path(text), info).is_dir()):
            return text
        return _anchored(text, info)


class _PyTorchOptions(FrameworkOptions):
    exporter: Annotated[Literal["dynamo", "torchscript"], AnyCase] = "dynamo"
    """`torchscript` is PyTorch's older exporter, which a TorchScript file always goes through."""
    kwargs: dict[str, JsonValue] = {}
    """Passed on when the model is made."""


class TorchOptions(_PyTorchOptions):
    model: Name
    """`module:callable`, `file.py:callable`, a `.pt2` program or a TorchScript file."""
    weights: RecipePath | None = None
    """A state dict for the callable's model, as safetensors or from `torch.save`."""
    root: RecipePath = Field(default=Path(), validate_default=True)
    """The folder that the callable is imported from and runs in. By default the recipe's."""

    @field_validator("model")
    @classmethod
    def _anchor_model(cls, text: str, info: ValidationInfo) -> str:
        if not (factory := parse_factory(text)):
            return _anchored(text, info)
        return f"{_anchored(factory[0], info)}:{factory[1]}" if factory[0].endswith(".py") else text

    @model_validator(mode="after")
    def _fits_the_model(self) -> TorchOptions:
        if not parse_factory(self.model) and (self.weights or self.kwargs):
            raise ValueError("weights and kwargs need a model of the form module:callable, not a file")
        return self


class TimmOptions(_PyTorchOptions):
    model: Annotated[Name, AfterValidator(_hub_name)]
    """A timm name such as `resnet18.a1_in1k`, or a repository on the hub."""
    pretrained: bool = True
    """`false` gives seeded random weights, and downloads nothing."""
    weights: RecipePath | None = None
    """Your own state dict, in place of the pretrained one."""
    revision: Name | None = None
    """A branch, tag or commit on the hub."""


class HuggingFaceOptions(_PyTorchOptions):
    model: Annotated[Name, AfterValidator(_hub_name), AfterValidator(_anchored_if_local)]
    """A repository on the hub, or a folder from `save_pretrained`."""
    pretrained: bool = True
    """`false` gives seeded random weights, and downloads only the configuration."""
    revision: Name | None = None
    """A branch, tag or commit on the hub."""
    architecture: Name | None = None
    """The transformers class, such as `AutoModel` for a bare encoder. By default the checkpoint's own, and
    the bare encoder for a sentence-transformers model."""
    cache: bool = False
    """Export a language model with its cache of keys and values, and with the scores of the last position only."""
    encoder_only: bool = False
    """Export only the encoder of a model that has a decoder too, such as Whisper."""


class TensorFlowOptions(FrameworkOptions):
    model: RecipePath
    """A SavedModel folder, or a `.keras` or `.h5` file."""
    signature: Name | None = None
    """The SavedModel's signature. By default `serving_default`, or its only one."""


class PaddleOptions(FrameworkOptions):
    model: RecipePath
    """A `.json` or `.pdmodel` program, or the folder that holds one."""
    weights: RecipePath | None = None
    """By default the `.pdiparams` beside the program."""
    cut_nms: bool = False
    """End the graph before Paddle's NMS, with `boxes [B,N,4]` and `scores [B,C,N]`."""


Framework = TorchOptions | TimmOptions | HuggingFaceOptions | TensorFlowOptions | PaddleOptions
_KINDS = ("onnx", "torch", "timm", "huggingface", "tensorflow", "paddle")


class SourceOptions(Options):
    """Exactly one of `onnx`, `torch`, `timm`, `huggingface`, `tensorflow` and `paddle`."""

    onnx: Name | None = None
    """A path, an https URL, or `hf://owner/repo/file` with an optional `@revision`."""
    sha256: Annotated[str | dict[str, str] | None, BeforeValidator(_checksums)] = None
    """The checksum of `onnx`, which a URL needs. A mapping by file name covers external weights too."""
    torch: TorchOptions | None = None
    timm: TimmOptions | None = None
    huggingface: HuggingFaceOptions | None = None
    tensorflow: TensorFlowOptions | None = None
    paddle: PaddleOptions | None = None

    @field_validator("onnx")
    @classmethod
    def _anchor_onnx(cls, text: str | None, info: ValidationInfo) -> str | None:
        return _anchored(text, info) if text and isinstance(parse_location(text), Path) else text

    @model_validator(mode="after")
    def _exactly_one(self) -> SourceOptions:
        given = [kind for kind in _KINDS if getattr(self, kind) is not None]
        if len(given) != 1:
            raise ValueError(f"needs exactly one of {quoted(_KINDS)}, but has {quoted(given)}")
        if self.onnx is None and self.sha256 is not None:
            raise ValueError("sha256 is the checksum of an onnx source")
        if self.onnx and isinstance(url := parse_location(self.onnx), Url) and not self.checksum(url.name):
            raise ValueError(f'a URL needs the checksum of "{url.name}". Add "sha256:" beside "onnx:"')
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in _KINDS if getattr(self, kind) is not None)

    @property
    def framework(self) -> Framework | None:
        return self.torch or self.timm or self.huggingface or self.tensorflow or self.paddle

    def checksum(self, name: str) -> str | None:
        """What the ONNX file itself, which is called `name`, must hash to."""
        return self.sha256.get(name) if isinstance(self.sha256, dict) else self.sha256

    @property
    def default_name(self) -> str:
        """A name for the bundle that is safe as a file name."""
        if self.framework is None:
            name = _name_location(parse_location(self.onnx or ""))
        elif self.torch and (factory := parse_factory(self.torch.model)):
            module, attribute = factory
            generic = attribute.lower().startswith(("build", "create", "get", "load", "make", "model"))
            name = Path(module.removesuffix(".py")).name.rpartition(".")[2] if generic else attribute
        elif self.timm or self.huggingface:
            name = Path(self.framework.model).name
        else:
            name = _name_location(Path(self.framework.model))
        return re.sub(r"[^\w.-]+", "-", name).strip(".-_")[:64] or "model"


def _name_location(location: Path | Url | HubFile) -> str:
    if isinstance(location, Url):
        return PurePosixPath(location.name).stem
    if isinstance(location, HubFile):
        stem = PurePosixPath(location.name).stem
        return location.repo.partition("/")[2] if stem in _GENERIC_NAMES else stem
    names = [location.stem, *(folder.name for folder in location.parents)]
    return next((name for name in names[:3] if name not in _GENERIC_NAMES), location.stem)
