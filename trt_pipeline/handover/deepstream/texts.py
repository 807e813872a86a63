"""The texts that nvinfer and the compiler read."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from google.protobuf.text_encoding import CEscape

from trt_pipeline.handover.deepstream.roles import Constant, Role
from trt_pipeline.records.placement import Size
from trt_pipeline.text import printable

_SAMPLE_VIDEO = "file:///opt/nvidia/deepstream/deepstream/samples/streams/sample_720p.mp4"


def render_config(groups: Mapping[str, Mapping[str, object]]) -> str:
    return "".join(
        f"\n[{group}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items())
        for group, keys in groups.items()
        if keys
    )


def as_label(name: str, index: int) -> str:
    """nvinfer splits labels at semicolons and line breaks, which cannot be escaped, and skips an empty one."""
    return printable(" ".join(name.replace(";", ",").split())) or f"class {index}"


def render_labels(role: Role, names: Sequence[str]) -> str:
    labels = [as_label(names[index] if index < len(names) else "", index) for index in range(role.classes)]
    return ("\n" if role.parser else ";").join(labels) + "\n"


def render_header(constants: Mapping[str, Constant]) -> str:
    lines = ["// The model's outputs, as its bundle describes them.", "#pragma once", ""]
    for name, value in constants.items():
        if isinstance(value, str):
            lines.append(f'constexpr char {name}[] = "{CEscape(value.encode(), as_utf8=False)}";')
        elif isinstance(value, bool):
            lines.append(f"constexpr bool {name} = {str(value).lower()};")
        else:
            lines.append(f"constexpr float {name}[] = {{{', '.join(f'{float(one)}f' for one in value)}}};")
    return "\n".join(lines) + "\n"


def launch_line(config: Path, role: Role, canvas: Size) -> str:
    """A pipeline that draws the answers on DeepStream's sample video, and saves each frame."""
    # GStreamer splits its arguments again, so a path needs quotes of its own inside the shell's.
    path = '"' + str(config).replace("\\", "\\\\").replace('"', '\\"') + '"'
    drawing = "nvvideoconvert ! nvdsosd"
    if role.name == "a label map":
        drawing = f"nvsegvisual width={canvas[0]} height={canvas[1]}"
    elif role.name == "instance masks":
        drawing += " display-mask=1 process-mode=0"
    return (
        f"gst-launch-1.0 uridecodebin uri={_SAMPLE_VIDEO} ! mux.sink_0 "
        "nvstreammux name=mux batch-size=1 width=1280 height=720 ! "
        f"nvinfer config-file-path={shlex.quote(path)} ! {drawing} ! "
        "nvvideoconvert ! video/x-raw,format=I420 ! jpegenc ! multifilesink location=frame%04d.jpg"
    )
