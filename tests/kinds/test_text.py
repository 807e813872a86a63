"""Entities and a reranker's scores."""

import json

import numpy as np
import pytest

from tests.kinds import models
from trt_pipeline import InputError, infer, run
from trt_pipeline.inputs.text.tags import chunks, read_tagged
from trt_pipeline.records.comparison import Criteria, OutputKind, Tolerance
from trt_pipeline.tasks.context import QUERIES, context_name
from trt_pipeline.tasks.outputs import compare_outputs, pool


def test_entities_are_scored_and_given_in_characters(tmp_path):
    bundle = run(models.tagger(tmp_path), tmp_path / "out", until="check")
    # It finds six of the seven, and no other.
    assert bundle.manifest.evaluation.final == pytest.approx({"f1": 12 / 13, "precision": 1, "recall": 6 / 7})
    [result] = infer(bundle, text="é,  good film: bad")
    assert [(one["name"], one["start"], one["end"]) for one in result["entities"]] == [("PER", 4, 13), ("LOC", 15, 18)]
    assert "good film (PER), bad (LOC)" in (bundle.path / "report.html").read_text()


@pytest.mark.parametrize(
    "tags",
    ["I-X I-X B-X O I-Y", "B-X I-X B-X O B-Y", "B-X E-X S-X O S-Y", "B-X L-X U-X O U-Y", "b-X i-X b-X o Y"],
)
def test_every_usual_scheme_marks_the_same_entities(tags):
    assert list(chunks(tags.split())) == [("X", 0, 2), ("X", 2, 3), ("Y", 4, 5)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "# id = 1\r\nAnn\tNNP\tB-PER\r\nLee\tNNP\tI-PER\r\nleft\tVBD\tO\r\n\r\n\r\n"),
        ("a.jsonl", json.dumps({"tokens": ["Ann", "Lee", "left"], "ner_tags": [1, 2, 0]})),
        ("a.jsonl", json.dumps({"text": "Ann Lee left", "label": [[0, 8, "PER"]]})),
        ("a.jsonl", json.dumps({"text": "Ann Lee left", "spans": [{"start": 0, "end": 7, "label": "PER"}]})),
    ],
)
def test_every_form_of_labels_reads_alike(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    [tagged] = read_tagged(tmp_path / name, models.TAGS)
    assert (tagged.sample.text, tagged.entities) == ("Ann Lee left", [("PER", 0, 7)])


def test_a_line_without_a_tag_is_named(tmp_path):
    (tmp_path / "a.conll").write_text("Ann B-PER\nleft\n")
    with pytest.raises(InputError, match=r"a\.conll:2"):
        read_tagged(tmp_path / "a.conll")


def test_a_reranker_is_scored_over_each_querys_documents(tmp_path):
    bundle = run(models.reranker(tmp_path), tmp_path / "out", until="check")
    assert bundle.manifest.evaluation.final["ndcg"] == pytest.approx(1 / np.log2(3))  # the answer is always second
    assert [one["score"] for one in infer(bundle, text="a film", text_pair=["good", "bad"])] == [3, -2]
    [queries] = [np.load(bundle.file(file)) for file in bundle.manifest.golden[0].context.values()]
    assert len(set(queries)) == 1


@pytest.mark.parametrize(("query", "gap", "passes"), [(0, 1, False), (1, 1, True), (0, 0.01, True)])
def test_a_swap_across_batches_counts_within_a_query_and_beyond_a_near_tie(query, gap, passes):
    criteria = Criteria(default=Tolerance(tie=0.01), kinds={"y": OutputKind(kind="score", settings={"spread": 1})})
    batches = [
        compare_outputs(
            {"y": np.float32([wanted]), context_name(QUERIES, "y"): np.int64([own])}, {"y": np.float32([got])}, criteria
        )
        for own, wanted, got in ((0, 1, 1 + gap), (query, 1 + gap, 1))
    ]
    assert all(batch[0].passed for batch in batches)
    assert pool(batches, [1, 1], criteria)[0].passed == passes
