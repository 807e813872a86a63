"""Small models in seeded layouts give the original's answers."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import trt_pipeline
from tests.graphs import parse_proto
from tests.inputs.words import TOKENIZER, WORDS
from tests.layouts import wiring
from tests.layouts.attempt import attempt
from tests.layouts.subjects import Classifier, Detector, Encoder
from tests.layouts.wiring import Layout

DEMO = Path(trt_pipeline.__file__).parent / "demo"
PHOTOS = sorted(DEMO.glob("samples/*.png"))[:4]


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def detector(folder):
    subject = Detector(onnx.load(DEMO / "shapes.onnx"), PHOTOS, folder / "photos")
    _, rows, width = (axis.dim_value for axis in subject.model.graph.output[0].type.tensor_type.shape.dim)
    return subject, wiring.image_fronts(subject.side), wiring.detector_backs(subject.side, rows, width - 5)


def classifier(folder):
    text = """g (float[B,3,20,20] image) => (float[B,12] scores) {
        maps = Conv(image, w) active = Relu(maps) pooled = GlobalAveragePool(active) row = Flatten(pooled)
        scores = MatMul(row, head) }"""
    head = normal(32, 12)
    model = parse_proto(text, w=normal(32, 3, 3, 3) / 4, head=head - head.mean(axis=1, keepdims=True))
    return Classifier(model, PHOTOS, folder / "photos"), wiring.image_fronts(20), wiring.classifier_backs(12)


def encoder(folder):
    text = """g (int64[B,T] ids, int64[B,T] visible, int64[B,T] kinds) => (float[B,T,16] hidden) {
        words = Gather(table, ids) segments = Gather(pair, kinds) own = Add(words, segments)
        counts = Cast<to=1>(visible) weights = Unsqueeze(counts, two) real = Mul(own, weights)
        context = ReduceSum(real, one) hidden = Add(own, context) }"""
    model = parse_proto(text, table=normal(len(WORDS), 16), pair=normal(16, 2).T, one=[1], two=[2])
    (folder / "tokenizer.json").write_text(TOKENIZER)
    (folder / "lines.txt").write_text("good\na bad film\na good good film a bad film\n")
    return Encoder(model, folder / "lines.txt", folder / "tokenizer.json"), wiring.text_fronts(), wiring.text_backs(16)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("make", [detector, classifier, encoder])
def test_a_seeded_layout_is_answered(make, seed, tmp_path):
    subject, fronts, backs = make(tmp_path)
    pick = random.Random(f"{make.__name__} {seed}").choice
    layout = Layout(pick(list(fronts.values())), pick(list(backs.values())), anonymous=bool(seed % 2))
    verdict, said = attempt(subject, layout, tmp_path / "layout", until="check")
    assert verdict == "answered", f"{layout.name}: {said}"


@pytest.mark.parametrize("order", ["wh", "hw"])
def test_an_input_of_sizes_is_filled_from_the_photo(order, tmp_path):
    subject, *_ = detector(tmp_path)
    layout = Layout(wiring.wide_front(subject.side), wiring.sized_back(subject.side, order), anonymous=True)
    verdict, said = attempt(subject, layout, tmp_path / "layout", until="check")
    assert verdict == "answered", said


@pytest.mark.parametrize(
    ("make", "front", "back", "old", "new"),
    [
        (detector, "NCHW", "corners and scores", "Add(xy, reach)", "Add(xy, wh)"),
        (classifier, "NCHW", "probabilities", "Softmax(y)", "Neg(y) output = Softmax(negated)"),
        (encoder, "ids and mask", "tokens", "Identity(y)", "Abs(y)"),
    ],
)
def test_the_judge_notices_other_answers(make, front, back, old, new, tmp_path):
    subject, fronts, backs = make(tmp_path)
    nodes = backs[back].nodes.replace(old, new).replace("output = Neg", "negated = Neg")
    layout = Layout(fronts[front], replace(backs[back], nodes=nodes))
    assert attempt(subject, layout, tmp_path / "layout", until="check")[0] == "wrong"
