"""Where the work goes, in the report and in `inspect`."""

import shutil

import pytest

from tests.nightly.bundles import changed
from tests.report.pages import Page
from trt_pipeline import open_bundle
from trt_pipeline.cli.describe import bundle_lines, table
from trt_pipeline.pipeline.on_gpu import benchmark
from trt_pipeline.records.engine import Kernel, Work
from trt_pipeline.report.bundle_page import render_report
from trt_pipeline.report.work import breakdowns


def both_views(bundle):
    return Page(render_report(bundle)).sections["work"], " ".join(table(bundle_lines(bundle.manifest)).split())


def with_kernels(bundle, *kernels):
    work = Work(profile=0, shapes={"x": (4, 8)}, separate_build=False, kernels=list(kernels))
    return changed(bundle, engine={"work": [work]})


def test_a_dynamic_engine_shows_every_kernels_bytes_and_no_time(demo_bundle):
    [breakdown] = breakdowns(demo_bundle.manifest)
    assert all(row.kernel.bytes_moved for row in breakdown.rows) and breakdown.copies
    for text in both_views(demo_bundle):
        assert "images [4,3,128,128]" in text and "second build" in text and "not times" in text
        assert all(row.size in text and row.place in text for row in breakdown.rows)
        assert " ms" not in text and "Measured" not in text


def test_the_summary_adds_up_the_kernels_and_admits_unknown_sizes(demo_bundle):
    convolution = Kernel(name="__myl_Corr_myl0_0", kind="kgen", nodes=["a", "b"], bytes_read=2000, bytes_written=1000)
    copy = Kernel(name="Tran", kind="kgen", nodes=[], bytes_read=500, bytes_written=500, only_copies=True)
    for text in both_views(with_kernels(demo_bundle, convolution, copy)):
        assert "2 kernels and moves 4 kB. Of that, 1 kB (25%) is in 1 kernel that only copies." in text
        assert "a and 1 more" in text and "after a" in text and "second build" not in text
    for text in both_views(with_kernels(demo_bundle, convolution, Kernel(name="NonZero", kind="kgen", nodes=[]))):
        assert "moves at least 3 kB. No kernel only copies." in text and "unknown" in text


def test_each_kernel_gets_the_time_of_its_twin_in_the_plan(pretend_gpu, demo_bundle, tmp_path):
    copy = shutil.copytree(demo_bundle.path, tmp_path / "demo")
    assert not breakdowns(benchmark(copy, batch_sizes=[1], streams=1).manifest)[0].timed  # not the counted shapes
    bundle = benchmark(copy, batch_sizes=[4], streams=1)
    [case], in_plan = bundle.manifest.bench.cases, bundle.engine.kernels
    layers = [layer.model_copy(update={"milliseconds": number}) for number, layer in enumerate(case.layers)]
    bundle = changed(bundle, bench={"cases": [case.model_copy(update={"layers": layers})]})

    [breakdown] = breakdowns(bundle.manifest)
    timed = [row for row in breakdown.rows if row.milliseconds is not None]
    assert len(timed) > len(breakdown.rows) / 2
    assert all(set(in_plan[int(row.milliseconds)].nodes) == set(row.kernel.nodes) for row in timed)
    page, terminal = both_views(bundle)
    assert "Measured, ms" in page and " ms " in terminal and all("Pretend GPU" in text for text in (page, terminal))


@pytest.mark.parametrize("release", ["1", "2"])
def test_a_released_bundle_has_no_counts_and_still_lists_its_kernels(released_bundle, release):
    bundle = open_bundle(released_bundle.parents[1] / release / "bundle")
    sections = Page(render_report(bundle)).sections
    assert "work" not in sections and bundle.engine.kernels[0].name in sections["engine"]
    assert "runs on" in table(bundle_lines(bundle.manifest))
