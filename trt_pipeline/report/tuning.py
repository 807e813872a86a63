"""The candidates of `tune`, as error against time, or against bytes moved where nothing was timed."""

from __future__ import annotations

from markupsafe import Markup

from trt_pipeline.records.tuning import Candidate, Tuning
from trt_pipeline.report.charts import Point, Series, scatter_chart


def tuning_chart(tuning: Tuning) -> Markup:
    is_timed = any(one.timing for one in tuning.candidates)

    def cost(one: Candidate) -> float | None:
        if is_timed:
            return one.timing.milliseconds / one.timing.batch if one.timing else None
        return one.bytes_moved / 1e6 if one.bytes_moved else None

    def points(*, published: bool) -> list[Point]:
        return [
            Point(x, one.error, one.name, alarm=one.status == "failed")
            for one in tuning.candidates
            if (x := cost(one)) and one.error is not None and (one.name == tuning.published) == published
        ]

    series = [
        Series("candidates", points(published=False)),
        Series(f"published: {tuning.published}", points(published=True)),
    ]
    label = "milliseconds for a sample, measured" if is_timed else "MB moved, counted; nothing was timed"
    return scatter_chart("Error against the FP32 model", series, label)
