import pytest

from trt_pipeline.crashes import explain_crash, last_line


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
    assert explain_crash("it", status, doing="building", last_output=output) == text


@pytest.mark.parametrize(("content", "line"), [(b"", ""), (b"x" * 9000 + b"\n bad \xff\n\n", "bad \ufffd")])
def test_the_last_line_of_a_log(tmp_path, content, line):
    (tmp_path / "log").write_bytes(content)
    assert last_line(tmp_path / "log") == line
