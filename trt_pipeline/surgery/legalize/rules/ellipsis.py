"""The ellipsis of an Einsum becomes a letter for each axis that it stands for."""

from __future__ import annotations

from string import ascii_lowercase

from trt_pipeline.graph.shape_rules import einsum_labels
from trt_pipeline.surgery.editing import Declined
from trt_pipeline.surgery.legalize.rule import Rule, Site


def rewrite(site: Site) -> None:
    equation = site.attr("equation").replace(" ", "")
    if "..." not in equation:
        raise Declined
    operands = [site.input(position) for position in range(len(site.node.inputs))]
    if (labels := einsum_labels(site.node, [*map(site.rank, operands)])) is None:
        raise Declined("its equation does not fit its operands")
    hidden = sorted(filter(str.isdigit, set("".join(labels))))
    letters = [letter for letter in ascii_lowercase if letter not in equation]
    if len(letters) < len(hidden):
        raise Declined("there are too few letters left for its axes")
    *terms, result = (term.translate(dict(zip(map(ord, hidden), letters, strict=False))) for term in labels)
    site.replace(site.g.op("Einsum", *operands, equation=f"{','.join(terms)}->{result}"))


RULE = Rule(("Einsum",), rewrite, "now has letters in place of its ellipsis")
