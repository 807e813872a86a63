"""A tiny model of each kind that really does its job, with samples and labels. Each function returns its recipe."""

import json

import numpy as np
import onnx
import soundfile
from PIL import Image

from tests.graphs import parse_proto
from tests.inputs.words import TOKENIZER, WORDS

COLOURS = np.uint8([(90, 90, 90), (230, 20, 20), (20, 230, 20), (20, 20, 230)])
TAGS = ["O", "B-PER", "I-PER", "B-LOC"]
#: The pitch of each letter, in hertz.
PITCHES = {"a": 500, "b": 1000, "c": 2000, " ": 3000}
TEXTS = ["ab c", "cab", "a bb", "c a b", "ba", "ccab a"]
_BATCH = "batch: {min: 1, opt: 2, max: 4}\n"


def save(folder, graph, metadata=(), **weights):
    proto = parse_proto(graph, **weights)
    onnx.helper.set_model_props(proto, dict(metadata))
    onnx.save(proto, folder / "model.onnx")


def recipe(folder, text):
    (folder / "recipe.yaml").write_text("source: {onnx: model.onnx}\n" + text)
    return folder / "recipe.yaml"


def scenes(folder, size=(96, 48)):
    """Photos with a rectangle of each colour, and their masks."""
    rng = np.random.default_rng(0)
    for name in ("photos", "masks"):
        (folder / name).mkdir()
    for number in range(6):
        mask = np.zeros(size[::-1], np.uint8)
        for index in (1, 2, 3):
            top = 6 * rng.integers(4)
            mask[top : top + 24, 30 * index - 30 : 30 * index - 6] = index
        Image.fromarray(COLOURS[mask]).save(folder / f"photos/{number}.png")
        Image.fromarray(mask).save(folder / f"masks/{number}.png")


def _nearest_colour():
    """A 1x1 convolution whose best channel is the nearest of `COLOURS`."""
    centres = COLOURS / np.float32(255)
    return {"w": 20 * centres[..., None, None], "b": -10 * (centres**2).sum(axis=1)}


def segmenter(folder):
    """It letterboxes, and its map has half the input's side."""
    scenes(folder)
    graph = """g (float[B,3,64,64] x) => (float[B,4,32,32] y) {
        p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(x) y = Conv(p, w, b) }"""
    save(folder, graph, **_nearest_colour())
    names = "class_names: [ground, red, green, blue]\n"
    return recipe(folder, f"{_BATCH}{names}samples: {{images: photos}}\nevaluate: {{images: photos, labels: masks}}\n")


def upscaler(folder):
    """It takes any size, and gives bytes' levels in BGR."""
    scenes(folder)
    (folder / "targets").mkdir()
    for photo in (folder / "photos").iterdir():
        Image.open(photo).resize((192, 96), Image.Resampling.NEAREST).save(folder / "targets" / photo.name)
    graph = 'g (float[B,3,H,W] x) => (float[B,3,U,V] y) { c = Conv(x, w, b) y = Resize<mode="nearest">(c, , s) }'
    weights = np.float32(250 * np.eye(3)[::-1, :, None, None])
    save(folder, graph, w=weights, b=np.float32([2, 2, 2]), s=np.float32([1, 1, 2, 2]))
    profiles = "profiles: [{x: {min: [1, 3, 16, 16], opt: [2, 3, 64, 64], max: [2, 3, 128, 128]}}]\n"
    return recipe(folder, f"{profiles}samples: {{images: photos}}\nevaluate: {{images: photos, labels: targets}}\n")


def depth(folder):
    """Red is far."""
    scenes(folder)
    graph = "g (float[B,3,64,64] x) => (float[B,64,64] y) { c = Conv(x, w, b) y = Squeeze(c, axis) }"
    save(folder, graph, w=np.float32([40, 0, 0]).reshape(1, 3, 1, 1), b=np.float32([3]), axis=np.int64([1]))
    return recipe(folder, f"{_BATCH}samples: {{images: photos}}\n")


_TOKENS = """profiles:
  - input_ids: &tokens {min: [1, 1], opt: [4, 12], max: [4, 16]}
    attention_mask: *tokens
"""


def tagger(folder):
    """ "good" starts a person, "film" goes on with one, and "bad" is a place."""
    table = np.eye(4, dtype=np.float32)[[{"good": 1, "film": 2, "bad": 3}.get(word, 0) for word in WORDS]]
    graph = """g (int64[B,T] input_ids, int64[B,T] attention_mask) => (float[B,T,4] logits) {
        e = Gather(table, input_ids) h = MatMul(e, w) logits = Add(h, b) }"""
    metadata = {"trt_pipeline.tokenizer": TOKENIZER, "id2label": json.dumps(TAGS)}
    save(folder, graph, metadata, table=table, w=np.float32(4 * np.eye(4) + 0.3), b=np.float32([2.5, 0, 0, 0]))
    sentences = [
        "a O|good B-PER|film I-PER|a O|bad B-LOC",
        "bad B-LOC|bad B-LOC|a O",
        "good B-PER|a B-LOC",
        "a O|good B-PER",
    ]
    (folder / "tags.conll").write_text("-DOCSTART- O\n\n" + "\n\n".join(sentences).replace("|", "\n") + "\n")
    return recipe(folder, f"{_TOKENS}samples: {{text: tags.conll}}\nevaluate: {{text: tags.conll}}\n")


def reranker(folder):
    """A pair scores 3 for each "good" in it and 1 for each "film", and loses 2 for each "bad"."""
    table = np.float32([[{"good": 3, "film": 1, "bad": -2}.get(word, 0), 1] for word in WORDS])
    graph = """g (int64[B,T] input_ids, int64[B,T] attention_mask) => (float[B,1] logits) {
        e = Gather(table, input_ids) m = Cast<to=1>(attention_mask) u = Unsqueeze(m, last) real = Mul(e, u)
        s = ReduceSum<keepdims=0>(real, second) logits = Gemm(s, w, b) }"""
    weights = {"w": np.float32([[1], [0]]), "b": np.float32([-1]), "last": np.int64([2]), "second": np.int64([1])}
    save(folder, graph, {"trt_pipeline.tokenizer": TOKENIZER}, table=table, **weights)
    documents = ["good", "bad", "film", "good good", "bad bad film"]
    rows = [f"{query}\t{text}\t{int(text == 'good')}" for query in ("a", "a film", "good") for text in documents]
    (folder / "pairs.tsv").write_text("\n".join(["query\tdocument\tlabel", *rows]))
    return recipe(folder, f"{_TOKENS}samples: {{text: pairs.tsv}}\nevaluate: {{text: pairs.tsv}}\n")


def tones(text, rate=16000):
    """Each letter is 40 ms of its pitch, and then as much silence."""
    time = np.arange(rate // 25) / rate
    return np.concatenate(
        [part for sign in text for part in (0.5 * np.sin(2 * np.pi * PITCHES[sign] * time), 0 * time)]
    )


def listener(folder):
    """A CTC model with the files that transformers keeps beside one."""
    (folder / "clips").mkdir()
    for number, text in enumerate(TEXTS):
        soundfile.write(folder / f"clips/{number}.wav", tones(text), 16000)
    rows = (f'{number}.wav,"{text.title()}."' for number, text in enumerate(TEXTS))
    (folder / "texts.csv").write_text("\n".join(["file_name,text", *rows]))
    phases = 2 * np.pi * np.outer(list(PITCHES.values()), np.arange(320)) / 16000
    graph = """g (float[B,T] input_values) => (float[B,F,5] logits) {
        u = Unsqueeze(input_values, one) c = Conv<strides=[320]>(u, filters) p = Mul(c, c)
        t = Transpose<perm=[0,2,1]>(p) h = MatMul(t, w) logits = Add(h, b) }"""
    filters = np.float32(np.concatenate([np.sin(phases), np.cos(phases)])[:, None] / 160)
    save(
        folder,
        graph,
        filters=filters,
        w=np.float32(np.tile(np.eye(5)[1:], (2, 1))),
        b=np.float32([1, 0, 0, 0, 0]),
        one=np.int64([1]),
    )
    files = {
        "config.json": {"architectures": ["Wav2Vec2ForCTC"], "vocab_size": 5, "pad_token_id": 0},
        "preprocessor_config.json": {"sampling_rate": 16000, "do_normalize": True},
        "vocab.json": {"<pad>": 0, "A": 1, "B": 2, "C": 3, "|": 4},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    profiles = "profiles: [{input_values: {min: [1, 1280], opt: [2, 6400], max: [2, 16000]}}]\n"
    return recipe(folder, f"{profiles}samples: {{audio: clips}}\nevaluate: {{audio: clips, labels: texts.csv}}\n")


def line(text, height=24):
    """Each letter is a square of its colour, and then a grey one."""
    squares = np.array([index for sign in text for index in ("abc".index(sign) + 1, 0)])
    return Image.fromarray(COLOURS[np.kron(squares, np.ones((height, height), int))])


def line_reader(folder):
    """With PP-OCR's metadata, so it takes BGR from -1 to 1."""
    (folder / "lines").mkdir()
    texts = [text.replace(" ", "") for text in TEXTS]
    for number, text in enumerate(texts):
        line(text).save(folder / f"lines/{number}.png")
    (folder / "texts.txt").write_text("".join(f"lines/{number}.png\t{text}\n" for number, text in enumerate(texts)))
    centres = COLOURS[:, ::-1] / np.float32(127.5) - 1
    graph = """g (float[B,3,48,W] x) => (float[B,F,4] y) {
        p = AveragePool<kernel_shape=[48,16], strides=[48,16]>(x) c = Conv(p, w, b) s = Squeeze(c, axis)
        t = Transpose<perm=[0,2,1]>(s) y = Softmax<axis=2>(t) }"""
    weights = {"w": 4 * centres[..., None, None], "b": -2 * (centres**2).sum(axis=1), "axis": np.int64([2])}
    save(folder, graph, {"character": "a\nb\nc\n"}, **weights)
    profiles = "profiles: [{x: {min: [1, 3, 48, 320], opt: [2, 3, 48, 320], max: [2, 3, 48, 640]}}]\n"
    return recipe(folder, f"{profiles}samples: {{images: lines}}\nevaluate: {{images: lines, labels: texts.txt}}\n")
