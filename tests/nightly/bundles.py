"""Small real bundles, and made-up timings to put in them."""

import numpy as np

from tests.graphs import write
from trt_pipeline.bench.statistics import summarise
from trt_pipeline.bundle.reader import Bundle
from trt_pipeline.records.bench import BenchCase, BenchRecord
from trt_pipeline.records.engine import Gpu

#: Markup for HTML, XML, Markdown and terminals, all in one name.
HOSTILE = '<img src=x onerror="alert(1)"></td>]]>|**[a](b)`\x1b[31m\n# é'
MODEL = "g (float[B,64] x) => (float[B,64] y) { [first] h = MatMul(x, w) a = Relu(h) [last] y = MatMul(a, v) }"
RECIPE = """\
source: {onnx: model.onnx}
batch: {min: 1, opt: 2, max: 4}
samples: {npz: in.npz}
precision: fp16
check: {threads: 1}
bench: {batch_sizes: 2, warm_up_seconds: 0, min_rounds: 3, max_rounds: 3, layers: false}
"""


def write_recipe(folder, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    w, v = np.random.default_rng(seed).normal(size=(2, 64, 64)).astype(np.float32)
    write(folder / "model.onnx", MODEL, w=w, v=v)
    np.savez(folder / "in.npz", x=np.random.default_rng(9).normal(size=(6, 64)))
    (folder / "tiny.yaml").write_text(RECIPE)
    return folder / "tiny.yaml"


def changed(bundle, **sections):
    """The bundle with other sections in its manifest. A dict changes fields of a section that is a record."""
    for name, fields in sections.items():
        if isinstance(fields, dict) and hasattr(section := getattr(bundle.manifest, name), "model_copy"):
            sections[name] = section.model_copy(update=fields)
    return Bundle(bundle.path, bundle.manifest.model_copy(update=sections))


def rounds(milliseconds=2.0, noise=0.002, seed=0, count=20):
    rng = np.random.default_rng(seed)
    return milliseconds * np.exp(rng.normal(0, noise, (count, 1)) + rng.normal(0, 0.01, (count, 40)))


def made_up_bench(times=None, gpu="Pretend GPU", batches=(2,), case=None, **fields):
    times = rounds() if times is None else times
    cases = [
        BenchCase(
            **{
                "name": f"profile0-batch{batch}",
                "profile": 0,
                "batch": batch,
                "shapes": {"x": (batch, 64)},
                "timings": {
                    mode: summarise(times * factor * (batch / 2) ** 0.8, batch, 0.01)
                    for mode, factor in (("compute", 1), ("end_to_end", 1.3), ("overlapped", 1.05))
                },
                "cuda_graph": True,
            }
            | (case or {})
        )
        for batch in batches
    ]
    return BenchRecord(
        gpu=Gpu(name=gpu, architecture="sm_89", cuda_driver="13.0"), cases=cases, **{"streams": 2} | fields
    )
