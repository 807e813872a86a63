import os
import threading

import pytest

from trt_pipeline.child import Exit, meanwhile, run_program


@pytest.mark.parametrize(
    ("status", "output", "text"),
    [
        (-11, "bad pointer.", "it crashed (Segmentation fault) while building: bad pointer."),
        (-6, "", "it crashed (Aborted) while building: it printed nothing."),
        (3, "why", "it crashed (exit status 3) while building: why."),
        (-9, "noise", "it was killed (SIGKILL) while building. The usual cause is that the host ran out of memory."),
    ],
)
def test_every_ending_is_explained(status, output, text):
    assert Exit(status, None, output).explain("it", "building") == text


def test_a_child_that_crashes_keeps_its_answer_and_its_last_words(tmp_path):
    (tmp_path / "program.py").write_text(
        "import os, shutil, sys\n"
        "shutil.copy(sys.argv[1], sys.argv[2] + '/result.json')\n"
        "os.write(1, b'first\\n bad \\xff')\n"
        "os._exit(7)\n"
    )
    lines = []
    assert run_program(tmp_path / "program.py", {"a": 1}, tmp_path, lines.append) == Exit(7, {"a": 1}, "bad \ufffd")
    assert lines == ["first\n", " bad \ufffd\n"]


def test_work_that_is_left_ends_its_child(tmp_path):
    (tmp_path / "program.py").write_text("import os, time\nprint(os.getpid())\ntime.sleep(600)\n")
    lines, running = [], threading.Event()

    def note(line):
        lines.append(line)
        running.set()

    with meanwhile(lambda: run_program(tmp_path / "program.py", {}, tmp_path, note)):
        assert running.wait(60)
        os.kill(int(lines[0]), 0)
    with pytest.raises(ProcessLookupError):
        os.kill(int(lines[0]), 0)
