"""The command line. Commands import what they need when they run, so that `--help` is instant."""

from trt_pipeline.cli.faults import reporting_faults


def main() -> None:
    with reporting_faults():
        from trt_pipeline.cli.app import start  # an interrupt may come while this loads

        start()
