"""Running the exporter in the interpreter that has the framework."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from trt_pipeline.cache import digest
from trt_pipeline.child import Exit, run_program
from trt_pipeline.errors import HostError, InputError, PipelineError
from trt_pipeline.export.exporter.job import Job
from trt_pipeline.storage import cache_entry, sha256_file
from trt_pipeline.urls import redact, redact_values

PROGRAM = Path(__file__).with_name("exporter")


@dataclass(frozen=True)
class _Needs:
    #: The environment variable that names the interpreter when the recipe does not.
    variable: str
    #: What must be importable, and what to install to get it.
    modules: dict[str, str]
    #: Further packages whose versions affect the result, where they are installed.
    others: tuple[str, ...]


_TORCH = {"torch": "torch", "onnx": "onnx", "onnxscript": "onnxscript"}
_NEEDS = {
    "torch": _Needs("TRT_PIPELINE_TORCH_PYTHON", _TORCH, ("onnx-ir",)),
    "timm": _Needs("TRT_PIPELINE_TORCH_PYTHON", {**_TORCH, "timm": "timm"}, ("onnx-ir",)),
    "huggingface": _Needs("TRT_PIPELINE_TORCH_PYTHON", {**_TORCH, "transformers": "transformers"}, ("onnx-ir",)),
    "tensorflow": _Needs(
        "TRT_PIPELINE_TENSORFLOW_PYTHON",
        {"tensorflow": "tensorflow", "tf2onnx": "tf2onnx"},
        ("tensorflow-cpu", "tf-nightly", "keras", "tf-keras", "onnx"),
    ),
    "paddle": _Needs(
        "TRT_PIPELINE_PADDLE_PYTHON",
        # paddle2onnx imports packaging without depending on it.
        {"paddle": "paddlepaddle", "paddle2onnx": "paddle2onnx", "packaging": "packaging"},
        ("paddlepaddle-gpu",),
    ),
}
#: Earlier releases lack functions that the exporters call.
_OLDEST = {"torch": "2.5", "timm": "1.0", "transformers": "4.46", "tf2onnx": "1.16", "paddle2onnx": "1.3"}


@dataclass(frozen=True)
class Interpreter:
    path: str
    framework: str

    def versions(self, also: Sequence[str] = (), *, optional: Sequence[str] = ()) -> dict[str, str]:
        """The versions of the framework's packages and of `also`. Nothing is imported, so this is quick."""
        needs = _NEEDS[self.framework]
        modules = [name for name in needs.modules if name not in optional]
        distributions = [*(needs.modules[name] for name in modules), *needs.others, *also]
        found = self.ask("packages", {"modules": modules, "distributions": distributions})
        if missing := [needs.modules[name] for name in found["missing"]]:
            raise HostError(self._how_to_install(missing))
        for name, version in found["versions"].items():
            if name in _OLDEST and Version(version).release < Version(_OLDEST[name]).release:
                upgrade = shlex.join([self.path, "-m", "pip", "install", f"{name}>={_OLDEST[name]}"])
                raise HostError(
                    f"{self.path} has {name} {version}, which is too old: source.{self.framework} needs "
                    f"{_OLDEST[name]} or later. Run:\n  {upgrade}"
                )
        return dict(found["versions"])

    def ask(self, task: str, job: Job) -> Job:
        with tempfile.TemporaryDirectory() as scratch:
            return self.run(task, job, Path(scratch, "export"), Path(scratch))

    def run(self, task: str, job: Job, kept: Path, scratch: Path) -> Job:
        """Do a job. Its description and log go into `kept`, and what it makes into `scratch`."""
        kept.mkdir(parents=True, exist_ok=True)
        request, lines = {"task": task, "framework": self.framework, **job}, list[str]()
        try:
            ended = run_program(PROGRAM, request, scratch, lines.append, python=self.path)
        except OSError as error:
            raise HostError(f"cannot start {self.path}: {error.strerror}. Name a Python.") from error
        # A model's arguments and what it prints may hold signed URLs, so only redacted copies are kept.
        (kept / "export.log").write_text(redact("".join(lines)), encoding="utf-8")
        (kept / "job.json").write_text(json.dumps(redact_values(request), indent=2) + "\n", encoding="utf-8")
        if ended.result is None or "error" in ended.result:
            raise self._failure(task, ended, kept)
        return ended.result

    def leave_command(self, kept: Path) -> str:
        """Put the exporter beside its job, and give the command that runs it from the folder above."""
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PROGRAM, kept / PROGRAM.name, ignore=ignored, copy_function=shutil.copyfile, dirs_exist_ok=True)
        (kept / PROGRAM.name).chmod(0o755)  # the package may be installed read-only
        return shlex.join([self.path, f"{kept.name}/{PROGRAM.name}", f"{kept.name}/job.json", "reproduced"])

    def keep_evidence(self, kept: Path) -> str:
        """A failed run leaves no bundle, so save its log and job in the cache, and say where."""
        folder = cache_entry("logs", "export", sha256_file(kept / "job.json"))
        try:
            shutil.copytree(kept, folder / kept.name, dirs_exist_ok=True)
            command = self.leave_command(folder / kept.name)
        except OSError:
            return ""
        log = folder / kept.name / "export.log"
        return f"\nThe log is {log}\nTo reproduce: cd {shlex.quote(str(folder))} && {command}"

    def _failure(self, task: str, ended: Exit, kept: Path) -> PipelineError:
        if task == "packages":
            said = ended.last_line.rstrip(".") or "it printed nothing"
            return HostError(f"{self.path} cannot run the exporter ({said}). Name a Python of 3.10 or later.")
        evidence = self.keep_evidence(kept)
        if (result := ended.result) is not None:
            key = ("source", self.framework, *filter(None, [result["key"]]))
            if result["host"]:
                return HostError(f"{self.path}: {result['error']}{evidence}", key=key)
            return InputError(f"{result['error']}{evidence}", key=key)
        message = ended.explain(f"the {self.framework} exporter") + evidence
        return HostError(message) if ended.killed else InputError(message)

    def _how_to_install(self, missing: list[str]) -> str:
        needs, packages = _NEEDS[self.framework], " ".join(missing)
        lack = f"source.{self.framework} needs {', '.join(missing)}, which {self.path} does not have."
        choose = f'"python:" in the recipe or {needs.variable}'
        if self.framework == "paddle" and self.path == sys.executable:
            return (
                f"{lack} paddle2onnx needs an older onnx than this tool, so give it an environment of its own:\n"
                f"  python3 -m venv paddle-env && paddle-env/bin/pip install {' '.join(needs.modules.values())}\n"
                f"and name that with {choose}."
            )
        install = f"{shlex.quote(self.path)} -m pip install {packages}"
        return f"{lack} Run:\n  {install}\nor name another interpreter with {choose}."


def find_interpreter(framework: str, python: str | None) -> Interpreter:
    """The recipe's choice, else the environment's, else the one that is running."""
    variable = _NEEDS[framework].variable
    chosen = python or os.environ.get(variable)
    if not chosen:
        return Interpreter(sys.executable, framework)
    path = Path(chosen).expanduser()
    inside = (path / "bin" / "python", path / "Scripts" / "python.exe", path / "python.exe")
    for candidate in inside if path.is_dir() else (path,):
        # Not resolved: a virtual environment's interpreter is a link, and its target has other packages.
        if found := shutil.which(str(candidate)):
            return Interpreter(str(Path(found).absolute()), framework)
    where = '"python"' if python else variable
    raise HostError(
        f'there is no interpreter "{chosen}". Set {where} to a Python or a virtual environment.',
        key=("source", framework, "python") if python else (),
    )


def program_hash() -> str:
    return digest({path.name: sha256_file(path) for path in PROGRAM.glob("*.py")})
