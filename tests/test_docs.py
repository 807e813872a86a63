"""The manual is held to the product: its commands run, its links lead somewhere, and it leaves nothing out."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

import trt_pipeline
from tests.command import trt_pipeline as command
from tests.graphs import ops, parse
from trt_pipeline.cli.app import app
from trt_pipeline.cli.run import DEMO_RECIPE
from trt_pipeline.host import find_gpu
from trt_pipeline.nightly.suite_file import load_suite
from trt_pipeline.surgery.contract import Context

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def blocks(text, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(text):
    lines = "\n".join(blocks(text, "sh|bash|console")).replace("\\\n", " ").splitlines()
    calls = [
        shlex.split(line.removeprefix("$ "), comments=True) for line in lines if re.match(r"(\$ )?trt-pipeline ", line)
    ]
    return [call[1:] for call in calls]


@pytest.mark.parametrize("arguments", commands(MANUAL), ids=" ".join)
def test_every_documented_command_parses(arguments):
    current = typer.main.get_command(app)
    while hasattr(current, "commands"):
        current, arguments = current.commands[arguments[0]], arguments[1:]
    assert current.make_context("trt-pipeline", list(arguments)).args == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["README.md", "docs/commands.md", "docs/recipe.md", "docs/detectors.md", "docs/bundle.md"]
)
def test_the_commands_of_a_page_run_in_order(page, tmp_path):
    """The demo's model and samples stand in for the reader's."""
    shutil.copy(DEMO_RECIPE.with_name("shapes.onnx"), tmp_path / "model.onnx")
    shutil.copytree(DEMO_RECIPE.with_name("samples"), tmp_path / "photos")
    calls = commands((ROOT / page).read_text())
    assert calls
    for arguments in calls:
        needs_gpu = arguments[0] in ("verify", "bench") and not find_gpu()
        command(*arguments, cwd=tmp_path, expect=3 if needs_gpu else 0)


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    shutil.copytree(DEMO_RECIPE.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    exec(blocks((ROOT / "docs" / "python.md").read_text(), "python")[0], {})
    assert "build passed" in capsys.readouterr().out


def test_the_example_pass_works():
    module, model = {}, parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    exec(blocks((ROOT / "docs" / "architecture.md").read_text(), "python")[0], module)
    assert len(module["PASS"].apply(model, None, Context()).rewrote) == 1
    model.tidy()
    assert ops(model) == ["Max"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`(?!\]\()", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", text).lower().replace(" ", "-") for text in headings], anchor


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_every_config_is_valid(path):
    assert load_suite(path)[1] if "nightly" in path.name else trt_pipeline.load_recipe(path).bundle_name
