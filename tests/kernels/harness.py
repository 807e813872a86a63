"""Compiling the kernels against the CPU shim, and running them."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from trt_pipeline.plugin_library.toolchain import find_nvcc, source_folder

SHIM = Path(__file__).parent / "shim"
SOURCES = source_folder()
KERNELS = {
    "FusedLayerNorm": "layer_norm/layer_norm.cu",
    "FusedAttention": "attention/attention.cu",
    "BatchedNms": "nms/nms.cu",
}


@dataclass(frozen=True)
class Flavour:
    name: str
    flags: tuple[str, ...] = ()
    arch: int = 800
    reverse: bool = False


PLAIN = Flavour("plain")
#: SM 75 has its own copies and matrix instruction. It also runs the threads in the other order.
TURING = Flavour("turing", arch=750, reverse=True)
MEMORY = Flavour("asan+ubsan", ("-fsanitize=address,undefined", "-fno-sanitize-recover=all"))
THREADS = Flavour("tsan", ("-fsanitize=thread",))


class Fault(AssertionError):
    """The launcher refused, or the shim or a sanitizer stopped it."""

    def __init__(self, status, report):
        super().__init__(f"exit status {status}\n{report}")
        self.status = status


@dataclass(frozen=True)
class Program:
    path: Path
    flavour: Flavour

    def run(self, op, inputs, attributes, outputs, shifts=(), drop_barrier=None):
        """`outputs` give types and shapes. `shifts` misalign the inputs, then the outputs, by elements."""
        blanks = [np.full(like.nbytes, 0xFF, np.uint8).view(like.dtype).reshape(like.shape) for like in outputs]
        shift_of = dict(enumerate(shifts))
        with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            listed = (f"{name}={','.join(map(str, np.atleast_1d(value)))}" for name, value in attributes.items())
            command = [self.path, op, *listed]
            for i, array in enumerate([*inputs, *blanks]):
                array.tofile(Path(folder, str(i)))
                side, shift = "in" if i < len(inputs) else "out", shift_of.get(i, 0) * array.itemsize
                command.append(f"{side}:{i}:{array.dtype.char}:{shift}:{','.join(map(str, array.shape))},")
            result = subprocess.run(
                [*_fixed_addresses(), *command],
                cwd=folder,
                env=self._environment(drop_barrier),
                capture_output=True,
                text=True,
                timeout=300,
            )
            if result.returncode:
                raise Fault(result.returncode, result.stderr[:4000])
            return [
                np.fromfile(Path(folder, str(i)), like.dtype).reshape(like.shape)
                for i, like in enumerate(outputs, len(inputs))
            ]

    def _environment(self, drop_barrier):
        return {
            "PATH": os.environ["PATH"],
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:exitcode=66",
            "UBSAN_OPTIONS": "exitcode=66",
            "TSAN_OPTIONS": "halt_on_error=1:history_size=0:atexit_sleep_ms=0",
            **({"SHIM_REVERSE": "1"} if self.flavour.reverse else {}),
            **({"SHIM_DROP": drop_barrier} if drop_barrier else {}),
        }


class Workshop:
    """Builds programs from a copy of plugins/, compiling each file once for each flavour."""

    def __init__(self, folder):
        self.folder = folder
        self.sources = self._copy_sources()
        self._built = {}

    def launchers(self, flavour):
        return self._link(flavour, self._kernels(flavour), self._compile(SHIM / "run_launcher.cpp", PLAIN))

    def plugins(self, flavour, include):
        files = [SHIM / "run_plugin.cpp", *sorted(self.sources.glob("*/*.cpp"))]
        objects = [self._compile(file, flavour, "-isystem", include) for file in files]
        return self._link(flavour, self._kernels(flavour), *objects)

    def mutant(self, flavour, op, file, old, new):
        """The launchers, with `old` changed to `new` in one file of `op`'s kernel."""
        kernels = self._kernels(flavour) | {op: self._kernel(self._copy_sources(file, old, new), op, flavour)}
        return self._link(flavour, kernels, self._compile(SHIM / "run_launcher.cpp", PLAIN))

    def _copy_sources(self, file=None, old=None, new=None):
        copy = shutil.copytree(SOURCES, tempfile.mkdtemp(dir=self.folder), dirs_exist_ok=True)
        if file:
            text = (SOURCES / file).read_text()
            if text.count(old) != 1:
                raise LookupError(f"{file} has {text.count(old)} of {old!r}")
            Path(copy, file).write_text(text.replace(old, new))
        ptx = Path(copy, "common/ptx.cuh")
        ptx.write_text(interpret_asm(ptx.read_text()))
        return Path(copy)

    def _kernels(self, flavour):
        return {op: self._kernel(self.sources, op, flavour) for op in KERNELS}

    def _kernel(self, sources, op, flavour):
        shim = ("-x", "c++", f"-DSHIM_ARCH={flavour.arch}", "-include", SHIM / "cuda_shim.h")
        return self._compile(sources / KERNELS[op], flavour, f"-I{sources}", *shim)

    def _compile(self, file, flavour, *flags):
        # nvcc assumes no strict aliasing either. Unoptimised, every access reaches the sanitizers.
        common = ("-std=c++17", "-g1", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off", "-c")
        includes = (f"-I{self.sources}", "-isystem", cuda_include_folder())
        return self._make(*common, *flavour.flags, *flags, *includes, file)

    def _link(self, flavour, kernels, *objects):
        runtime = [self._compile(SHIM / name, PLAIN, "-O2") for name in ("fibres.cpp", "ptx.cpp")]
        return Program(self._make(*flavour.flags, *kernels.values(), *objects, *runtime), flavour)

    def _make(self, *arguments):
        if arguments not in self._built:
            output = self.folder / f"{len(self._built)}.o"
            check_call("g++", *arguments, "-o", output)
            self._built[arguments] = output
        return self._built[arguments]


def check_call(*command, **options):
    """Run a build tool and return all that it printed. A failure is never mistaken for a kernel's."""
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{result.stdout[:6000]}")
    return result.stdout


def interpret_asm(source):
    """Hand each asm statement's text and operands to the shim, keeping the line numbers."""
    wrappers = {"": "input", "=": "write_only", "+": "read_write"}

    def rewrite(statement):
        text, _, operands = statement[1].partition(":")
        listed = re.findall(r'"([=+]?)[flr]"\(((?:[^()]|\([^()]*\))*)\)', operands)
        arguments = [text, *(f"shim::{wrappers[access]}({value})" for access, value in listed)]
        return f"SHIM_PTX({', '.join(arguments)});" + "\n" * operands.count("\n")

    return re.sub(r"\basm(?: volatile)?\((.*?)\);$", rewrite, source, flags=re.DOTALL | re.MULTILINE)


@cache
def cuda_include_folder():
    plan = check_call(find_nvcc(), "--dryrun", "-c", "unused.cu")
    for folder in [*re.findall(r'"-I([^"]+)"', plan), "/usr/include"]:
        if Path(folder, "cuda_fp16.h").is_file():
            return folder
    raise RuntimeError("nvcc has no cuda_fp16.h")


@cache
def _fixed_addresses():
    """Older sanitizers cannot start under the address randomisation of newer Linux kernels."""
    prefix = ["setarch", platform.machine(), "--addr-no-randomize"]
    allowed = shutil.which("setarch") and not subprocess.run([*prefix, "true"], capture_output=True).returncode
    return prefix if allowed else []
