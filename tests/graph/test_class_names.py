import pytest

from trt_pipeline.graph.class_names import class_names


@pytest.mark.parametrize(
    ("metadata", "names"),
    [
        ({"names": "{0: 'person', 1: \"hair drier's\"}"}, ["person", "hair drier's"]),
        ({"names": "['a', 'b']"}, ["a", "b"]),
        ({"id2label": '{"2": "c", "0": "a"}'}, ["a", "1", "c"]),
        ({"names": "not a literal", "id2label": '{"0": "a"}'}, ["a"]),
        ({"names": "[str(1)]"}, None),
        ({"names": "{99999999: 'a'}"}, None),
        ({"names": "{'a': 0}"}, None),
        ({"names": "[" * 5000}, None),
        ({}, None),
    ],
)
def test_names_are_read_as_data_or_not_at_all(metadata, names):
    assert class_names(metadata) == names
