"""Seeded mutations of valid files. A reader may accept one or raise `InputError`, and nothing else.

TRT_PIPELINE_FUZZ_ROUNDS sets how many each reader gets.
"""

import io
import os
import random
import re

import numpy as np
import pytest
from PIL import Image

from tests.graph.test_io import BRANCHES
from tests.graphs import parse_proto
from trt_pipeline import InputError, load_recipe, load_tensors, open_bundle, save_tensors
from trt_pipeline.bundle.plan_file import describe_plan
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.graph.io import load_model
from trt_pipeline.inputs.image.files import read_image

ROUNDS = int(os.environ.get("TRT_PIPELINE_FUZZ_ROUNDS", "200"))
TOKENS = [*b'[] {} null true -1 1e999 "" &a *a <<: - ~ ~x/y ../.. \\x00 "\\0" 99999999999999999999 , :'.split(), b"\n"]
RECIPE = b"""\
name: net
source: {onnx: m.onnx}
batch: {min: 1, opt: 4, max: 8}
profiles:
  - x: &a {min: [1, 3], opt: [2, 3], max: [4, 3]}
    y: *a
samples: {images: photos, mean: imagenet, std: [1, 2, 3]}
surgery:
  - yolo_split
  - nms: {method: auto, score_threshold: 0.25}
  - rename: {a: b}
precision: {type: fp16, keep_fp32: {ops: [Softmax]}}
check: {outputs: {y: {cosine: 0.9}}, taps: {a: b}}
build: {workspace: 1GiB, gpus: [sm_89], timing_cache: t.bin}
"""


def mutate(data, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        words = [match.span() for match in re.finditer(rb'"[^"\n]*"|[\w.]+', data)]
        start = rng.randrange(len(data) + 1)
        start, end = rng.choice(words) if words and rng.random() < 0.5 else (start, start + rng.choice([0, 1, 1, 8]))
        other = slice(*rng.choice(words or [(0, 0)]))
        data = (
            data[:start] + rng.choice([rng.randbytes(end - start), rng.choice(TOKENS), data[other], b""]) + data[end:]
        )
    return data


def flip(data, rng):
    """Keeps the length, so that a binary file's framing mostly survives and the damage reaches deeper."""
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        changed[rng.randrange(len(data))] = rng.choice([0, 1, 2, 7, 127, 255, rng.choice(data), rng.randrange(256)])
    return bytes(changed)


def encoded(format):
    buffer = io.BytesIO()
    Image.linear_gradient("L").resize((12, 9)).convert("RGB").save(buffer, format)
    return buffer.getvalue()


def saved(path):
    save_tensors(path, {"x": np.arange(6.0).reshape(2, 3)})
    return path.read_bytes()


def read_model(path):
    infer_shapes(load_model(path))


READERS = {
    "r.yaml": (lambda path, request: RECIPE, load_recipe),
    "m.onnx": (lambda path, request: parse_proto(BRANCHES, w=np.ones(3)).SerializeToString(), read_model),
    "in.npz": (lambda path, request: saved(path), load_tensors),
    "in.json": (lambda path, request: saved(path), load_tensors),
    "a.png": (lambda path, request: encoded("PNG"), read_image),
    "a.jpg": (lambda path, request: encoded("JPEG"), read_image),
    "a.tif": (lambda path, request: encoded("TIFF"), read_image),
    "y.engine": (lambda path, request: b'\x08\0\0\0{"a": 1}' + b"vtrt".ljust(64, b"\1"), describe_plan),
    "manifest.json": (
        lambda path, request: (request.getfixturevalue("released_bundle") / path.name).read_bytes(),
        lambda path: open_bundle(path, check_files=False),
    ),
}


@pytest.mark.parametrize("name", READERS)
def test_damaged_files_get_a_message_and_never_a_traceback(name, tmp_path, request):
    original, read = READERS[name]
    path, rng, refused = tmp_path / name, random.Random(name), 0
    valid = original(path, request)
    path.write_bytes(valid)
    read(path)
    for _ in range(ROUNDS):
        path.write_bytes(rng.choice([mutate, flip])(valid, rng))
        try:
            read(path)
        except InputError:
            refused += 1
    assert refused or name == "y.engine", "the mutations never broke the file"
