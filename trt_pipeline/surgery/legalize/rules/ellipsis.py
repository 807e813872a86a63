"""The ellipsis of an Einsum becomes a letter for each axis that it stands for."""

from __future__ import annotations

from string import ascii_lowercase

from trt_pipeline.surgery.legalize.rule import Declined, Rule, Site


def rewrite(site: Site) -> None:
    equation = site.attr("equation").replace(" ", "")
    if "..." not in equation:
        raise Declined
    left, arrow, result = equation.partition("->")
    if not arrow:  # the result then has the letters that occur once, in order
        result = "..." + "".join(sorted(each for each in set(left) if each.isalpha() and left.count(each) == 1))
    terms, operands = left.split(","), [site.input(position) for position in range(len(site.node.inputs))]
    counts = [site.rank(x) - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    letters = "".join(letter for letter in ascii_lowercase if letter not in equation)[: max(counts)]
    if len(letters) < max(counts):
        raise Declined("there are too few letters left for its axes")
    # Axes are matched from the right, as in broadcasting.
    terms = [term.replace("...", letters[len(letters) - count :]) for term, count in zip(terms, counts, strict=True)]
    site.replace(site.g.op("Einsum", *operands, equation=f"{','.join(terms)}->{result.replace('...', letters)}"))


RULE = Rule(("Einsum",), rewrite, "now has letters in place of its ellipsis")
