"""A job's process. `child.py` starts it with the path of a request."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from trt_pipeline.bundle.manifest import Stage, StageRecord
from trt_pipeline.errors import PipelineError
from trt_pipeline.nightly.child import GRACE_SECONDS, kill_group
from trt_pipeline.pipeline.job import Observer, StageFailed
from trt_pipeline.pipeline.rebuild import rebuild
from trt_pipeline.pipeline.run import run
from trt_pipeline.storage import write_text


class _Log(Observer):
    def stage_started(self, stage: Stage) -> None:
        print(f"{stage} started", flush=True)

    def stage_finished(self, stage: Stage, record: StageRecord) -> None:
        how = "from the cache" if record.cached else f"in {record.seconds:.1f} s"
        print(f"{stage} {record.status} {how}: {record.reason or record.summary}", flush=True)


def _leave_with_the_parent(lifeline: int) -> None:
    """An orphan would go on using a GPU that has been given to the next job."""
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    kill_group(os.getpid())


def main() -> None:
    request = json.loads(Path(sys.argv[1]).read_bytes())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Nothing that the job starts may wait for input on the lifeline.
    threading.Thread(target=_leave_with_the_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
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
    write_text(Path(request["answer"]), json.dumps(answer))
