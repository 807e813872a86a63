"""Writing a bundle's manifest and report."""

from __future__ import annotations

from trt_pipeline.bundle.reader import MANIFEST, REPORT, Bundle
from trt_pipeline.report.bundle_page import render_report
from trt_pipeline.storage import write_text


def finalize(bundle: Bundle) -> None:
    """The manifest goes last, so that it never describes a report that is not there."""
    write_text(bundle.path / REPORT, render_report(bundle))
    write_text(bundle.path / MANIFEST, bundle.manifest.model_dump_json(indent=1) + "\n")
