"""Plugin nodes against the real parser and builder, with Python creators in place of the library."""

import json
import re
from pathlib import Path

import pytest
from onnx import helper

from tests.plugin_library.nodes import ATTRIBUTES, OPTIONAL
from tests.plugin_library.plans import all_plugins, assert_has_all_outputs, build_plan
from trt_pipeline.errors import InputError
from trt_pipeline.ops import DOMAIN, PLUGIN_ATTRIBUTES
from trt_pipeline.plugin_library.toolchain import source_folder


def declared_fields():
    """The attributes that the C++ plugins declare, so that the stand-ins cannot drift from them."""
    fields = {}
    for path in source_folder().glob("*/operator.cpp"):
        signature = re.search(r'Operator\(\s*\{"(\w+)"(.*?)\) \{\}', path.read_text(), re.DOTALL)
        specs = re.findall(r'(integer|flag|real)\("(\w+)"', signature[2])
        fields[signature[1]] = {name: "FLOAT32" if kind == "real" else "INT32" for kind, name in specs}
    return fields


@pytest.fixture
def journal(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("python_creators")), prepend=":")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("PLUGIN_FIELDS", json.dumps(declared_fields()))
    monkeypatch.setenv("PLUGIN_JOURNAL", str(tmp_path / "journal"))
    return tmp_path / "journal"


def test_the_library_and_the_graphs_agree_on_names():
    assert {op: set(fields) for op, fields in declared_fields().items()} == {
        op: {*attributes, *OPTIONAL.get(op, ())} for op, attributes in ATTRIBUTES.items()
    }
    source = (source_folder() / "common/plugin.cpp").read_text()
    assert f'kVersion[] = "{PLUGIN_ATTRIBUTES["plugin_version"]}"' in source
    assert f'kNamespace[] = "{PLUGIN_ATTRIBUTES["plugin_namespace"]}"' in source


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_every_attribute_reaches_its_creator_and_the_plan_builds(tmp_path, journal, dtype):
    proto = all_plugins(dtype)
    assert_has_all_outputs(build_plan(proto, tmp_path), dtype)

    written = [
        [
            node.op_type,
            {a.name: helper.get_attribute_value(a) for a in node.attribute if a.name not in PLUGIN_ATTRIBUTES},
        ]
        for node in proto.graph.node
        if node.domain == DOMAIN
    ]
    received = [json.loads(line) for line in journal.read_text().splitlines()]
    assert len(written) == 6
    assert all(node in received for node in written)
    for op, attributes in written:
        kinds = {name: "FLOAT32" if isinstance(value, float | list) else "INT32" for name, value in attributes.items()}
        assert kinds.items() <= declared_fields()[op].items()


def test_without_creators_the_node_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot parse node .*(Fused|BatchedNms)"):
        build_plan(all_plugins("float32"), tmp_path)
