"""A job's process. `run_child` starts it."""

from __future__ import annotations

import json
import signal
import sys
from pathlib import Path
from typing import Any

from trt_pipeline.bundle.manifest import Stage, StageRecord
from trt_pipeline.errors import PipelineError
from trt_pipeline.pipeline.job import Observer, StageFailed
from trt_pipeline.pipeline.rebuild import rebuild
from trt_pipeline.pipeline.run import run
from trt_pipeline.storage import write_text


class _Log(Observer):
    def stage_started(self, stage: Stage) -> None:
        print(f"{stage} started")

    def stage_finished(self, stage: Stage, record: StageRecord) -> None:
        how = "from the cache" if record.cached else f"in {record.seconds:.1f} s"
        print(f"{stage} {record.status} {how}: {record.reason or record.summary}")


def main(request: dict[str, Any], folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options = {"overrides": request["overrides"], "observer": _Log(), **request["options"]}
    try:
        bundle = (run if request["command"] == "run" else rebuild)(request["source"], request["output"], **options)
        answer = {"bundle": str(bundle.path)}
    except StageFailed as failure:
        answer = {"bundle": str(failure.bundle)}
    except (PipelineError, OSError) as error:
        print(f"error: {error}")
        answer = {"error": str(error)}
    except KeyboardInterrupt:
        sys.exit("stopped")
    write_text(folder / "result.json", json.dumps(answer))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()), Path(sys.argv[2]))
