"""The process that times a candidate, so that a crash costs only that candidate."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from trt_pipeline.bundle.reader import open_bundle
from trt_pipeline.errors import PipelineError
from trt_pipeline.records.tuning import Goal
from trt_pipeline.storage import write_text
from trt_pipeline.tuning.timing import time_in_turns


def main(request: dict[str, Any], folder: Path) -> None:
    try:
        base, candidate = (open_bundle(request[side], check_files=False) for side in ("base", "candidate"))
        answer = time_in_turns(base, candidate, Goal(**request["goal"])).model_dump()
    except PipelineError as error:
        answer = {"error": str(error)}
    write_text(folder / "result.json", json.dumps(answer))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()), Path(sys.argv[2]))
