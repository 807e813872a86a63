"""`doctor`."""

from __future__ import annotations

import json
from dataclasses import asdict

from trt_pipeline.cli.options import AsJson


def doctor(as_json: AsJson = False) -> None:
    """Say what this host can do, and how to fix what it cannot."""
    from trt_pipeline.diagnosis import diagnose

    findings = diagnose()
    if as_json:
        print(json.dumps({"findings": [asdict(finding) for finding in findings]}, indent=1))
        return
    for finding in findings:
        print(f"{'ok' if finding.ok else 'missing':<9}{finding.subject:<18}{finding.detail}")
