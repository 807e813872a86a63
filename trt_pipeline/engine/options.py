"""The recipe's `build` section."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, field_validator

from trt_pipeline.records.engine import BackendName, HardwareCompatibility
from trt_pipeline.schema import AnyCase, OneOrMore, Options, RecipePath


def _architecture(value: Any) -> str:
    if not (match := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", str(value).strip().lower())):
        raise ValueError(f'"{value}" is not a GPU architecture. Write it like sm_89 or 8.9')
    return f"sm_{match[1]}{match[2]}"


Architecture = Annotated[str, BeforeValidator(_architecture, json_schema_input_type=str | float)]
_Distinct = AfterValidator(lambda items: list(dict.fromkeys(items)))


class BuildOptions(Options):
    backend: Annotated[Literal["auto", BackendName], AnyCase] = "auto"
    """`auto` is classic TensorRT where it and a GPU are present, and otherwise TensorRT-RTX."""
    workspace: ByteSize | None = None
    """The most scratch memory that a layer may use, such as `4GiB`."""
    optimization_level: Annotated[int, Field(ge=0, le=5)] | None = None
    """Higher levels try more kernels and build more slowly. TensorRT's default is 3."""
    timing_cache: bool | RecipePath = True
    """Reuse kernel timings between builds of classic TensorRT: in our cache, in this file, or not at all."""
    gpus: Annotated[list[Architecture], OneOrMore, _Distinct] = []
    """The architectures to build for, such as `sm_89`. By default, TensorRT-RTX's own and this host's.
    Classic TensorRT builds for the GPU that it runs on."""
    hardware_compatibility: Annotated[HardwareCompatibility, AnyCase] = "none"
    """Let a classic plan run on other GPUs, at some cost in speed."""
    tf32: bool = False
    """Let FP32 matrix products round to TF32. `check` cannot model that, so only `verify` sees its effect."""
    plugins: Annotated[list[RecipePath], OneOrMore, _Distinct] = []
    """Plugin libraries of your own. They are loaded for the build and copied into the bundle."""
    embed_plugins: bool = False
    """Put the plugin libraries into the plan as well."""

    @field_validator("workspace")
    @classmethod
    def _has_a_unit(cls, size: ByteSize | None) -> ByteSize | None:
        if size is not None and 0 < size < 1 << 20:
            raise ValueError(f"{size} bytes is too little to be meant. Add a unit, as in {size}MiB")
        return size
