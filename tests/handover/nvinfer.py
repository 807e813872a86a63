"""What nvinfer does with a folder, from its configuration alone. It shares no code with the product."""

import configparser
import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from scipy import ndimage

from tests.cpp.programs import SANITIZERS
from trt_pipeline.plugin_library.headers import available_headers

HERE = Path(__file__).parent
DEEPSTREAM = Path(os.environ.get("DEEPSTREAM_ROOT") or HERE / "doubles")
FLAGS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -Werror"
LAYER_TYPES = {"float32": 0, "int32": 3, "int64": 4}


def read_config(folder):
    config = configparser.ConfigParser(interpolation=None)
    config.read(folder / "config_infer.txt", encoding="utf-8")
    return {key: value for group in config.sections() for key, value in config[group].items()}


def read_labels(folder):
    lines = (folder / read_config(folder)["labelfile-path"]).read_bytes().decode().split("\n")
    return [line.split(";") for line in lines if line]


class Nvinfer:
    def __init__(self, folder):
        self.folder, self.keys = folder, read_config(folder)
        _, self.height, self.width = map(int, self.keys["infer-dims"].split(";"))
        self.session = onnxruntime.InferenceSession(folder / self.keys["onnx-file"])
        if "custom-lib-path" in self.keys:
            includes = [f"-isystem{headers.folder}" for headers in available_headers()][:1]
            settings = [f"DEEPSTREAM={DEEPSTREAM}", f"CXXFLAGS={FLAGS}", f"CPPFLAGS={' '.join(includes)}"]
            subprocess.run(["make", "-s", "-C", folder / "parser", *settings], check=True)
            includes += [f"-isystem{DEEPSTREAM}/sources/includes", "-isystem/usr/local/cuda/include"]
            command = ["c++", "-std=c++17", *FLAGS.split(), *includes, HERE / "call_parser.cpp"]
            subprocess.run([*command, "-o", folder / "call_parser"], check=True)

    def frame(self, photo):
        """The RGB pixels at the network's size, with the photo's zoom and offset in them."""
        pixels = np.asarray(Image.open(photo).convert("RGB"), np.float64)
        pixels = pixels[: len(pixels) & ~1, : pixels.shape[1] & ~1]
        size, network = np.array(pixels.shape[1::-1]), np.array([self.width, self.height])
        keeps_aspect = self.keys.get("maintain-aspect-ratio") == "1"
        scaled = (size * min(network / size) + 1e-9).astype(int) if keeps_aspect else network
        left, top = (network - scaled) // 2 * int(self.keys.get("symmetric-padding", 0))
        zoom, order = scaled / size, int(self.keys.get("scaling-filter", 0))
        frame = np.zeros((self.height, self.width, 3))
        resized = ndimage.zoom(pixels, (*zoom[::-1], 1), order=order, mode="nearest", grid_mode=True)
        frame[top : top + scaled[1], left : left + scaled[0]] = np.rint(resized)
        return frame, zoom, np.array([left, top])

    def outputs(self, frame):
        pixels = frame[..., ::-1] if self.keys["model-color-format"] == "1" else frame
        values = float(self.keys["net-scale-factor"]) * (pixels - np.float32(self.keys["offsets"].split(";")))
        values = values if self.keys["network-input-order"] == "1" else values.transpose(2, 0, 1)
        results = self.session.run(None, {self.session.get_inputs()[0].name: np.float32(values[None])})
        return {output.name: result[0] for output, result in zip(self.session.get_outputs(), results, strict=True)}

    def top_class(self, frame):
        """As its own classifier parser, which applies no softmax."""
        [scores] = self.outputs(frame).values()
        assert scores.dtype == np.float32 and scores.max() > float(self.keys["classifier-threshold"])
        return read_labels(self.folder)[0][scores.argmax()], scores.max()

    def parse(self, outputs, expect=0):
        """The parser's lines of numbers, or its message."""
        [function] = [value for key, value in self.keys.items() if key.endswith("func-name")]
        arguments = [self.folder / self.keys["custom-lib-path"], function, self.keys["network-type"]]
        arguments += [self.width, self.height, self.keys["num-detected-classes"]]
        arguments += [self.keys.get("pre-cluster-threshold", 0.2)]
        for index, (name, values) in enumerate(outputs.items()):
            values.tofile(file := self.folder / f"output{index}.bin")
            arguments += [name, LAYER_TYPES[values.dtype.name], " ".join(map(str, values.shape)), file]
        command = [self.folder / "call_parser", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | SANITIZERS, check=False)
        assert result.returncode == expect, result.stderr
        return result.stderr if expect else [np.float64(line.split()) for line in result.stdout.splitlines()]

    def objects(self, photo):
        """Each one's name, score, box in the photo, and whatever else the parser said."""
        assert self.keys["cluster-mode"] == "4"
        frame, zoom, offset = self.frame(photo)
        rows, labels = self.parse(self.outputs(frame)), read_labels(self.folder)
        return [
            (labels[int(row[0])][0], row[1], ((row[2:6].reshape(2, 2) - offset) / zoom).ravel(), row[6:])
            for row in rows[: int(self.keys["topk"])]
        ]

    def label_map(self, frame):
        return self.parse(self.outputs(frame))[0].reshape(self.height, self.width)
