"""Each fault gets one true message, the right exit code, and no traceback."""

import errno
import os
import resource
import shlex
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.command import trt_pipeline
from trt_pipeline import InputError, load_recipe
from trt_pipeline.cli.faults import reporting_faults
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.storage import cache_root, write_text, writing_to

LATIN_1 = os.fsdecode(b"caf\xe9")


@pytest.fixture
def fault(capsys):
    """The exit code and the message for what `work` raises."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def report(work):
        with pytest.raises(SystemExit) as stop, reporting_faults():
            work()
        return stop.value.code, capsys.readouterr().err

    yield report
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_that_a_library_replaces_with_its_own_error(fault, number):
    def work():
        with suppress(KeyboardInterrupt):  # pydantic keeps only its text
            signal.raise_signal(number)
        raise RuntimeError('Error building "model" validator: KeyboardInterrupt')

    assert fault(work) == (130, "")


def test_an_error_that_an_interrupt_caused(fault):
    def work():
        raise ImportError("initialization failed") from KeyboardInterrupt()

    assert fault(work) == (130, "")


def test_a_fault_of_our_own_keeps_its_traceback(fault):
    with pytest.raises(ZeroDivisionError):
        fault(lambda: 1 / 0)


def test_a_full_disk_is_named_and_the_cache_only_blamed_if_it_is_there(fault):
    def fill(path):
        with writing_to(path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    code, message = fault(lambda: fill(Path("/proc/out/model.plan")))
    assert (code, "/proc/out/model.plan: No space" in message, "cache" in message) == (3, True, False)
    assert "cache trim" in fault(lambda: fill(cache_root() / "stages" / "entry"))[1]


def test_a_name_that_is_not_utf8(fault, tmp_path):
    code, message = fault(lambda: write_text(tmp_path / "r.yaml", f"onnx: {LATIN_1}.onnx"))
    assert (code, message) == (
        2,
        "error: the name caf\\xe9.onnx is not UTF-8, so it cannot be stored as text. Rename it.\n",
    )
    (tmp_path / LATIN_1).mkdir()
    with pytest.raises(InputError, match=r"caf\\xe9 is not UTF-8"):
        load_recipe(shutil.copy(DEMO_RECIPE, tmp_path / LATIN_1))


def test_a_suggested_command_can_be_pasted(tmp_path):
    (model := tmp_path / "it's my $model.onnx").touch()
    with pytest.raises(InputError) as error:
        load_recipe(model)
    assert shlex.split(str(error.value).rpartition(": ")[2]) == ["trt-pipeline", "init", str(model)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "code", "message"),
    [
        ("batch.max=2147483647", 2, "limit of 4,194,304"),
        ("batch.max=100000", 2, "limit of 2,147,483,647 elements"),
        ("batch.max=40000", 3, "out of memory"),
        ("surgery.nms.unroll=1000000", 2, "less than or equal to"),
        ("check.threads=1000000", 2, "less than or equal to"),
    ],
)
def test_huge_settings_under_a_cap_on_memory_and_time(setting, code, message, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    arguments = ["demo", "-o", tmp_path / "out", "--until", "check", "--set", setting]
    assert message in trt_pipeline(*arguments, expect=code, preexec_fn=cap).stderr
