import math
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt_pipeline.report.charts import Point, Series, line_chart
from trt_pipeline.text import format_bytes, format_number, printable


def dots(values, **options):
    chart = line_chart("title", [Series("line", [Point(x, y, "note") for x, y in enumerate(values)])], "x", **options)
    return [(float(dot.get("cx")), float(dot.get("cy"))) for dot in ElementTree.fromstring(chart).iter("circle")]


@given(st.lists(st.floats(min_value=0, width=32), min_size=1, max_size=6), st.booleans(), st.booleans())
def test_any_values_stay_inside_the_picture_and_in_order(values, log, from_zero):
    placed = dots(values, log=log, from_zero=from_zero)
    assert all(0 < x < 520 and 0 < y < 240 for x, y in placed)
    heights = [y for _, (_, y) in sorted(zip(values, placed, strict=True))]
    assert heights == sorted(heights, reverse=True)


@pytest.mark.parametrize(("values", "log"), [([1, 2, 3], False), ([1e-6, 1e-4, 1e-2], True)])
def test_equal_steps_are_equally_far_apart(values, log):
    low, middle, high = (y for _, y in dots(values, log=log))
    assert low - middle == pytest.approx(middle - high, abs=0.2) and low - high > 100


def test_zero_has_a_level_of_its_own_on_a_logarithmic_axis():
    chart = line_chart("title", [Series("line", [Point(0, 0), Point(1, 5e-4)])], "x", log=True)
    assert [label.text for label in ElementTree.fromstring(chart).iter("text")][:3] == ["0", "1e-4", "0.001"]


def test_figures_read_naturally():
    assert list(map(format_number, (0, 0.012345, 999.7, 12345.6, 1e-5, 2.5e-12, math.inf))) == (
        ["0", "0.0123", "1,000", "12,346", "1e-5", "2.5e-12", "inf"]
    )
    assert list(map(format_bytes, (0, 999, 8_580_000, 999_999))) == ["0 B", "999 B", "8.58 MB", "1 MB"]
    assert printable("a\x00\udc80\u202eé\n") == "a\\x00\\udc80\\u202eé\n"
