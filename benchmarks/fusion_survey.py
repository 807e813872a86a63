"""Norms and attention blocks found against true, beside ONNX Runtime's optimiser and onnxscript.

    python -m benchmarks.fusion_export MODELS
    python -m benchmarks.fusion_survey MODELS [PATTERN]... [--peers-python VENV/bin/python]

MODELS may also be a folder with one `counts.json` and a `<family>.npz` for each family. VENV has onnxscript.
Both targets are compared with the original at every output and at the result of every rewritten block, on the
samples and on a smaller batch. Exits 1 if any graph is wrong.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trt_pipeline.graph.io import load_model
from trt_pipeline.graph.model import Model
from trt_pipeline.oracle.metrics import relative_error
from trt_pipeline.oracle.session import OracleError, Session
from trt_pipeline.records.surgery import PassRecord
from trt_pipeline.shapes import Tensors
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import run_passes
from trt_pipeline.surgery.fusion.rewriting import dry_run
from trt_pipeline.surgery.registry import Step

LIMIT = 1e-4
KINDS = ("norms", "attentions")
PEERS = ("ort", "onnxscript")


@dataclass(frozen=True)
class Case:
    path: Path
    feeds: Tensors
    truth: dict[str, int]

    @property
    def family(self) -> str:
        return self.path.name.split(".")[0]


def cases(folder: Path, patterns: list[str]) -> Iterator[Case]:
    listed = folder / "counts.json"
    counts = json.loads(listed.read_text()) if listed.exists() else {}
    for path in sorted(folder.glob("*.onnx")):
        if not any(map(path.match, patterns)):
            continue
        if path.name in counts:
            yield Case(path, dict(np.load(folder / f"{path.name.split('.')[0]}.npz")), counts[path.name])
        elif (own := path.with_suffix(".json")).exists():
            yield Case(path, dict(np.load(path.with_suffix(".npz"))), json.loads(own.read_text()))


def fuse(original: Model, target: str) -> tuple[Model, list[PassRecord]]:
    model, names = original.copy(), ("fuse_layer_norm", "fuse_attention")
    steps = [Step.of(name, target=target, expect=len(dry_run(name, model, target).rewrote)) for name in names]
    return model, run_passes(model, steps, Context()).records


def worst_error(original: Model, model: Model, feeds: Tensors) -> float:
    """A model's outputs can be all but blind to one block, so each tensor with a new producer is compared too."""
    before = original.tensors()
    names = [tensor.name for tensor in original.graph.outputs]
    names += [
        name
        for name, tensor in model.tensors().items()
        if name in before and tensor.inputs and tensor.inputs[0].name != before[name].inputs[0].name
    ]
    old, new = (Session(graph, names, threads=1) for graph in (original, model))
    errors = []
    # Batches of two and one, with shorter sequences where the length is dynamic.
    lengths = {tensor.name for tensor in original.graph.inputs if not isinstance(tensor.shape[1], int)}
    variants = [{name: x[:n, :-2] if name in lengths else x[:n] for name, x in feeds.items()} for n in (2, 1)]
    for batch in (feeds, *variants):
        try:
            expected = old.run(batch)
        except OracleError:
            if batch is feeds:
                raise
            continue  # the exporter baked a size in
        actual = new.run(batch)
        errors += [relative_error(expected[name], actual[name]) for name in expected]
    return max(errors)


def heads_and_width(case: Case) -> tuple[int, int]:
    """Those of the first attention block, or zeros, which leave ONNX Runtime's optimiser to find them."""
    model, _ = fuse(load_model(case.path), "plugin")
    shapes = [node.inputs[0].shape for node in model.graph.nodes if node.op == "FusedAttention"]
    _, heads, _, size = (shapes and shapes[0]) or [0] * 4
    return (heads, heads * size) if isinstance(heads, int) and isinstance(size, int) else (0, 0)


def peer_counts(python: Path, found: list[Case]) -> dict[str, dict[str, int]]:
    sizes = json.dumps({str(case.path): heads_and_width(case) for case in found})
    with tempfile.TemporaryDirectory() as scratch:  # a failed shape inference leaves a model behind
        command = [python.absolute(), Path(__file__).with_name("fusion_peers.py")]
        child = subprocess.run(command, input=sizes, check=True, stdout=subprocess.PIPE, text=True, cwd=scratch)
    return json.loads(child.stdout.splitlines()[-1])


def print_table(title: str, rows: dict[str, Counter[str]], columns: list[str]) -> None:
    print(f"\n| {title} | Graphs | " + " | ".join(name.capitalize() for name in columns) + " |")
    print("|---" * (len(columns) + 2) + "|")
    for name, row in (rows | {"**All**": sum(rows.values(), Counter())}).items():
        cells = [f"{row[f'{column} norms']} / {row[f'{column} attentions']}" for column in columns]
        print(f"| {name} | {row['graphs']} | " + " | ".join(cells) + " |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--peers-python", type=Path)
    arguments = parser.parse_args()
    found = list(cases(arguments.models, arguments.patterns))
    peers = peer_counts(arguments.peers_python, found) if arguments.peers_python else {}

    tables: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    worst = 0.0
    for case in found:
        original = load_model(case.path)
        try:
            Session(original, threads=1).run(case.feeds)
        except OracleError as error:
            print(f"{case.path.name}: left out, since the export itself does not run: {str(error)[:120]}")
            continue
        row = tables["Held out" if case.truth.get("held_out") else "Family"][case.family]
        row.update({"graphs": 1, **{f"true {kind}": case.truth[kind] for kind in KINDS}})
        row.update(peers.get(str(case.path), {}))
        for target in ("native", "plugin"):
            model, records = fuse(original, target)
            error = worst_error(original, model, case.feeds)
            worst = max(worst, error)
            if error > LIMIT:
                print(f"{case.path.name}: WRONG with target {target}: relative error {error:.2g}")
        for kind, record in zip(KINDS, records, strict=True):
            row[f"ours {kind}"] += len(record.rewrote)
            if len(record.rewrote) != case.truth[kind]:
                reason = record.declined[0].reason if record.declined else "none was declined"
                print(f"{case.path.name}: {len(record.rewrote)} of {case.truth[kind]} {kind}: {reason}", flush=True)
    for title, rows in sorted(tables.items()):
        print_table(title, rows, ["true", "ours", *(PEERS if peers else ())])
    print(f"\nCells are norms / attentions. The largest relative error is {worst:.2g}.")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
