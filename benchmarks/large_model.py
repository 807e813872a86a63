"""A 2.5 GB model with external data, metadata, a function and a subgraph, through `edit` and through every stage.

    python -m benchmarks.large_model [--run] [--folder DIR]

Linux only. `--run` needs about 20 GB of disk. Exits 1 if `edit` takes 500 MB, or anything fails or is lost.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

WIDTH, LAYERS = 4096, 38
EDIT_LIMIT_BYTES = 500 * 10**6
EDITS = "--prune --rename x=features --input-shape features=-1,4096 --simplify --infer-shapes"
RECIPE = """source: {onnx: large.onnx}
batch: {min: 1, opt: 2, max: 2}
samples: noise
surgery: [prune, dynamic_batch, simplify]
precision: fp16
build: {gpus: [sm_89]}
"""
# A child inherits its parent's peak, so a small process in between does the measuring.
WATCHER = """import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))"""


def write_model(path: Path) -> None:
    layers = " ".join(f"m{n} = MatMul(h{n}, w{n}) h{n + 1} = Tanh(m{n})" for n in range(LAYERS))
    proto = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17, "local": 1]>
        large (float[1,{WIDTH}] x, float[1] unused, bool negate) => (float[1,{WIDTH}] y) {{
            same = Identity(x) h0 = local.Twice(same) {layers}
            y = If(negate) <then_branch = a () => (float[1,{WIDTH}] p) {{ p = Neg(h{LAYERS}) }},
                            else_branch = b () => (float[1,{WIDTH}] q) {{ q = Abs(h{LAYERS}) }}> }}
        <domain: "local", opset_import: ["": 17]> Twice (u) => (v) {{ v = Add(u, u) }}""")
    proto.metadata_props.add(key="origin", value="benchmark")
    rng = np.random.default_rng(0)
    with path.with_suffix(".weights").open("wb") as file:
        for n in range(LAYERS):
            weight = (rng.random((WIDTH, WIDTH), np.float32) - np.float32(0.5)) * np.float32((12 / WIDTH) ** 0.5)
            tensor = proto.graph.initializer.add(name=f"w{n}", dims=weight.shape, data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", Path(file.name).name), ("offset", file.tell()), ("length", weight.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            weight.tofile(file)
    path.write_bytes(proto.SerializeToString())


def command(label: str, arguments: list[str], folder: Path) -> tuple[str, int]:
    """Run it from another folder than the model's, and return what it printed and its largest process."""
    cli = [sys.executable, "-m", "trt_pipeline", *arguments]
    environment = os.environ | {"TRT_PIPELINE_CACHE": str(folder / "cache")}
    result = subprocess.run(
        [sys.executable, "-c", WATCHER, *cli], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    )
    printed, _, usage = result.stdout.rstrip().rpartition("\n")
    seconds, peak = map(float, usage.split())
    print(f"| {label} | {seconds:.0f} | {peak / 1e6:,.0f} |", flush=True)
    if result.returncode:
        sys.exit(f"{label} failed with exit code {result.returncode}")
    return printed, int(peak)


def intact(path: Path) -> bool:
    proto = onnx.load(path, load_external_data=False)
    has_subgraph = any(node.op_type == "If" for node in proto.graph.node)
    return has_subgraph and len(proto.functions) == 1 and proto.metadata_props[0].value == "benchmark"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--run", action="store_true", help="also take the model through every stage")
    parser.add_argument("--folder", help="where to keep the files while it runs")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        (folder / "model").mkdir()
        write_model(folder / "model/large.onnx")
        print(f"{(folder / 'model/large.weights').stat().st_size / 1e9:.2f} GB of weights")
        print("| Command | CPU seconds | Peak memory, MB |\n|---|---|---|")
        _, peak = command("`edit`", ["edit", "model/large.onnx", "-o", "edited.onnx", *EDITS.split()], folder)
        passed = peak < EDIT_LIMIT_BYTES and intact(folder / "edited.onnx")
        (folder / "edited.onnx.data").unlink()
        if options.run:
            (folder / "model/large.yaml").write_text(RECIPE)
            printed, _ = command("`run`", ["run", "model/large.yaml", "-o", "bundle", "--json"], folder)
            manifest = json.loads(printed)
            print(", ".join(f"{stage} {record['status']}" for stage, record in manifest["stages"].items()))
            print(f"plan: {manifest['engine']['size_bytes'] / 1e9:.2f} GB")
            passed &= intact(folder / "bundle/graphs/surgery.onnx")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
