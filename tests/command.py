"""Running the command line as a user does."""

import json
import subprocess
import sys

COMMAND = [sys.executable, "-m", "trt_pipeline"]


def trt_pipeline(*arguments, expect=0, **options):
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
    assert result.returncode == expect, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result


def as_json(*arguments, **options):
    return json.loads(trt_pipeline(*arguments, "--json", **options).stdout)
