"""Every key, command, flag and public name is documented where a reader would look it up.

A table on the index page (recipe.md, commands.md or python.md) has a row for it, or for the thing that it belongs
to. That row, and what the row links to, is its place. Only inline code counts: not prose, and not an example.
"""

import re
from pathlib import Path

import pytest
import typer.main

import trt_pipeline
from trt_pipeline.cli.app import app
from trt_pipeline.recipe.json_schema import recipe_schema
from trt_pipeline.surgery.registry import PASS_NAMES, find_pass

DOCS = Path(__file__).parents[1] / "docs"
SCHEMA = recipe_schema()
COMMANDS = typer.main.get_command(app).commands


def read(page, anchor=""):
    """A page, or one section of it with its subsections, without the examples."""
    text = re.sub(r"^```.*?^```", "", (DOCS / page).read_text(), flags=re.MULTILINE | re.DOTALL)
    for heading in re.finditer(r"^(#+) (.*)", text, re.MULTILINE) if anchor else ():
        if re.sub(r"[^\w\- ]", "", heading[2]).lower().replace(" ", "-") == anchor:
            return re.split(rf"^#{{1,{len(heading[1])}}} ", text[heading.end() :], flags=re.MULTILINE)[0]
    return "" if anchor else text


def names_in(text):
    return {word for span in re.findall(r"`([^`\n]+)`", text) for word in re.findall(r"-{0,2}\w[\w-]*", span)}


def rows(page, name):
    """The table rows whose first cell has a code span that starts with `name`."""
    found = re.findall(rf"^\|[^|]*`{re.escape(name)}\b.*", read(page), re.MULTILINE)
    assert found, f'{page} has no table row for "{name}"'
    return "\n".join(found)


def with_links(text, page):
    """`text` and the pages that it links to. A section of its own page brings that section's links too."""
    for target, anchor in re.findall(r"\]\(([\w-]+\.md)?#?([\w-]*)\)", text):
        text += read(target) if target else with_links(read(page, anchor).replace("](#", ""), page)
    return text


def keys(schema, definitions):
    if isinstance(schema, list):
        return set().union(*(keys(item, definitions) for item in schema))
    if not isinstance(schema, dict):
        return set()
    if "$ref" in schema:
        return keys(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    own = schema.get("properties", {})
    parts = [value for key, value in schema.items() if key not in ("$defs", "default", "properties")]
    return set(own) | keys([*own.values(), *parts], definitions)


@pytest.mark.parametrize("section", sorted(SCHEMA["properties"].keys() - {"surgery"}))
def test_the_keys_of_a_recipe_section(section):
    place = with_links(rows("recipe.md", section), "recipe.md")
    # Other sections reuse the type of check's tolerance, whose keys are documented there.
    definitions = SCHEMA["$defs"] | ({} if section == "check" else {"Tolerance": {}})
    assert keys(SCHEMA["properties"][section], definitions) - names_in(place) == set()


@pytest.mark.parametrize("name", PASS_NAMES)
def test_the_options_of_a_pass(name):
    schema, place = find_pass(name).options.model_json_schema(), with_links(rows("recipe.md", name), "recipe.md")
    common = names_in(read("recipe.md", "surgery")) & {"expect"}
    assert keys(schema, schema.get("$defs", {})) - names_in(place) - common == set()


@pytest.mark.parametrize("name", COMMANDS)
def test_the_flags_of_a_command(name):
    documented = "run" if name == "demo" else name  # whose row says that it has the flags of run
    place = with_links(rows("commands.md", name) + rows("commands.md", documented), "commands.md")
    names = names_in(place) | (names_in(read("commands.md")) & {"--json"})
    commands = getattr(COMMANDS[name], "commands", {name: COMMANDS[name]})
    flags = [option.opts for command in commands.values() for option in command.params if option.opts[0][0] == "-"]
    assert [name for name in commands if name not in names] + [flag for flag in flags if names.isdisjoint(flag)] == []


def test_the_public_names():
    tables = "\n".join(line for line in read("python.md").splitlines() if line.startswith("|"))
    assert set(trt_pipeline.__all__) - {"__version__"} - names_in(tables) == set()


def test_a_word_in_prose_or_in_another_section_does_not_count():
    assert names_in("the seed, and `limit: 3` or `--set a.b=1`") == {"limit", "3", "--set", "a", "b", "1"}
    assert "workspace" not in names_in(with_links(rows("recipe.md", "check"), "recipe.md"))
