"""A bundle's embeddings, with true FP16 rounding, against sentence-transformers' own.

    python benchmarks/embeddings.py BUNDLE MODEL SENTENCES

Needs sentence-transformers.
"""

import sys
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

from trt_pipeline.bundle.reader import open_bundle
from trt_pipeline.bundle.usage import bundle_inputs
from trt_pipeline.graph.io import load_model
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.inputs.source import Sample
from trt_pipeline.inputs.text.files import read_sentences
from trt_pipeline.oracle.session import Session
from trt_pipeline.shapes import ShapeRange


def main(bundle, name, path):
    model, sentences = load_model(bundle / "graphs/precision.onnx"), read_sentences(path)
    # Longer than the model's limit, so that truncation is compared too.
    sentences.append(Sample("long", text=" ".join(sample.text for sample in sentences[:64])))
    inputs = bundle_inputs(open_bundle(bundle))
    samples = SampleSet(inputs, {"text": sentences})
    profile = dict.fromkeys(inputs.signature.inputs, ShapeRange(min=(1, 1), opt=(8, 64), max=(8, 512)))
    session = Session(model)
    ours = np.concatenate([session.run(batch.feeds)["embedding"] for batch in samples.batches([profile])], dtype=float)
    theirs = SentenceTransformer(name, device="cpu").encode([sample.text for sample in sentences]).astype(float)
    cosines = (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    print(f"{len(cosines)} sentences: least cosine {cosines.min():.6f}, error {np.abs(ours - theirs).max():.1e}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
