"""What can be checked without building an image. `make test-image` builds the CPU one."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from trt_pipeline.cli.app import app
from trt_pipeline.plugin_library.library import PREBUILT_VARIABLE
from trt_pipeline.plugin_library.toolchain import LIBRARY_NAME

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
every_dockerfile = pytest.mark.parametrize("name", ["Dockerfile.cpu", "Dockerfile.gpu"])


def instructions(name):
    text = re.sub(r"^#.*\n|\\\n", "", (DOCKER / name).read_text(), flags=re.MULTILINE)
    return [tuple(line.split(maxsplit=1)) for line in text.splitlines() if line]


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def compose():
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]) and not subprocess.run([*command, "version"], capture_output=True).returncode:
            arguments = [*command, "-f", DOCKER / "compose.yaml", "--profile", "*", "config", "--format", "json"]
            base = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
            return lambda **settings: json.loads(output(*arguments, env=base | settings))["services"]
    return pytest.skip("needs Docker Compose, though no Docker engine")


def test_compose_runs_commands_that_exist_on_files_that_exist(compose):
    commands = typer.main.get_command(app).commands
    for service in compose().values():
        name, *arguments = service["command"]
        commands[name].make_context(name, list(arguments))
        assert (Path(service["build"]["context"]) / service["build"]["dockerfile"]).is_file()
        mounts = {volume["target"]: volume for volume in service["volumes"]}
        assert mounts.keys() == {"/recipes", "/work/out", "/cache"} and mounts["/recipes"]["read_only"]
        if name == "run":
            assert Path(arguments[0].replace("/recipes", mounts["/recipes"]["source"])).is_file()


def test_compose_takes_its_settings_and_the_gpu_service_needs_its_gpu(compose, tmp_path):
    services = compose(RECIPE="a b.yaml", OUT=str(tmp_path), USER_ID="1000:1000", GPU="3")
    gpu = services["build-and-bench"]
    assert (gpu["command"], gpu["user"]) == (["run", "/recipes/a b.yaml", "--require-gpu"], "1000:1000")
    assert gpu["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == ["3"]
    assert str(tmp_path) in [volume["source"] for volume in gpu["volumes"]]
    assert "deploy" not in services["build-cpu"]
    assert ("ARG", f"BASE={gpu['build']['args']['BASE']}") in instructions("Dockerfile.gpu")


@every_dockerfile
def test_what_is_copied_exists_and_is_not_ignored(name):
    allowed = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    copies = [text.split()[:-1] for word, text in instructions(name) if word == "COPY" and "--from" not in text]
    sources = {source for copy in copies for source in copy}
    assert sources <= allowed and all((ROOT / source).exists() for source in allowed)


@every_dockerfile
def test_the_last_stage_drops_root(name):
    steps = instructions(name)
    last = steps[max(index for index, (word, _) in enumerate(steps) if word == "FROM") :]
    assert int(dict(last)["USER"]) > 0


def test_the_gpu_image_names_the_library_that_it_builds():
    steps = instructions("Dockerfile.gpu")
    assert ("COPY", f"--from=plugins /src/build/{LIBRARY_NAME} /opt/plugins/") in steps
    assert f"{PREBUILT_VARIABLE}=/opt/plugins/{LIBRARY_NAME}" in dict(steps)["ENV"]


def test_shellcheck_passes_the_scripts_and_every_run_step(tmp_path):
    if not shutil.which("shellcheck"):
        pytest.skip("needs shellcheck")
    steps = [text for name in DOCKER.glob("Dockerfile.*") for word, text in instructions(name) if word == "RUN"]
    (tmp_path / "steps.sh").write_text("\n".join(["#!/bin/sh", *(re.sub(r"--mount=\S+", "", text) for text in steps)]))
    output("shellcheck", tmp_path / "steps.sh", *DOCKER.glob("*.sh"))


def test_the_gpu_image_gets_pycuda_and_no_tensorrt_from_pip():
    def names(*options):
        lines = output(sys.executable, DOCKER / "requirements.py", ROOT / "pyproject.toml", *options).splitlines()
        return {re.match(r"[\w.-]+", line)[0] for line in lines}

    assert {"onnx", "tensorrt-rtx"} <= names() and "pycuda" not in names()
    gpu = names("--extra", "gpu", "--without", "tensorrt-rtx")
    assert {"onnx", "pycuda"} <= gpu and not any(name.startswith("tensorrt") for name in gpu)


def test_the_gpu_image_keeps_ngcs_set_up_and_a_clean_stdout(tmp_path):
    ours, theirs, program = json.loads(dict(instructions("Dockerfile.gpu"))["ENTRYPOINT"])
    assert (theirs, program) == ("/opt/nvidia/nvidia_entrypoint.sh", "trt-pipeline")
    ngc = tmp_path / "ngc.sh"
    ngc.write_text('#!/bin/sh\necho banner\nexport LD_LIBRARY_PATH=/compat\nexec "$@"\n')
    ngc.chmod(0o755)
    show = "import os, sys; print(os.environ['LD_LIBRARY_PATH'], sys.argv[1:], os.getpid()); sys.exit(3)"
    command = [DOCKER / Path(ours).name, ngc, sys.executable, "-c", show, "a b", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        # The same process, so that `docker stop` reaches it.
        assert child.communicate() == (f"/compat ['a b', ''] {child.pid}\n", "banner\n")
    assert child.returncode == 3
