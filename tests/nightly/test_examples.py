import shutil
import subprocess

import pytest
import typer
import yaml

from tests.nightly.hooks import ROOT
from trt_pipeline.cli.app import app


@pytest.mark.slow
def test_the_workflow_passes_actionlint():
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint on PATH")
    subprocess.run(["actionlint", ROOT / "examples/nightly.github.yml"], check=True)


def test_the_cronjob_calls_the_command_as_it_is_today():
    cronjob = yaml.safe_load((ROOT / "examples/nightly.cronjob.yaml").read_text())
    name, *arguments = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["args"]
    parsed = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    assert parsed["resume"] and str(parsed["output"]).startswith("/data/runs")
