"""Reading a page without a browser, and a bundle that fills every part of one."""

from html.parser import HTMLParser

from tests.nightly.bundles import HOSTILE, changed, made_up_bench
from trt_pipeline.records.bench import BestBatch, LayerTime, Span, Telemetry
from trt_pipeline.records.engine import Kernel, Saving, Totals, Work
from trt_pipeline.records.fault import Fault, TensorError
from trt_pipeline.records.precision import KeptNode
from trt_pipeline.records.surgery import PassRecord, Refusal, Rewrite


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self._texts, self._current = [], [], {}, []
        self.feed(html)
        self.sections = {name: " ".join("".join(parts).split()) for name, parts in self._texts.items()}

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]
        if tag == "section":
            self._current = self._texts[dict(attributes)["id"]] = []

    def handle_data(self, data):
        self._current.append(data)


def hostile_bundle(bundle, name=HOSTILE):
    """A detector's bundle with `name` wherever a model or a recipe can put one, and with made-up timings."""
    manifest, where = bundle.manifest, {"tensor": name, "node": name, "op": name}
    bench = made_up_bench(
        gpu=name,
        batches=(1, 2, 4, 8),
        case={"layers": [LayerTime(name=name, milliseconds=1)], "cuda_graph_fallback": name},
        best=BestBatch(budget_ms=5, case=name),
        telemetry=Telemetry(sm_clock_mhz=Span(min=1, median=2, max=3), throttling=[name]),
    )
    kernels = [Kernel(name=name, kind=name, nodes=[name], bytes_read=5, bytes_written=5, only_copies=True)]
    saving = Saving(precision=name, before=Totals.of(kernels * 2), after=Totals.of(kernels))
    work = Work(profile=0, shapes=bench.cases[0].shapes, separate_build=True, kernels=kernels, saving=saving)
    return changed(
        bundle,
        name=name,
        recipe={"name": name},
        class_names=[name] * 3,
        golden=[case.model_copy(update={"samples": [name, *case.samples[1:]]}) for case in manifest.golden],
        passes=[
            PassRecord(
                name=name,
                rewrote=[Rewrite(node=name, description=name)],
                declined=[Refusal(node=name, reason=name)],
                details={name: name},
            )
        ],
        precision={"kept_fp32": [KeptNode(node=name, op=name, reason=name)]},
        check={
            "warnings": [name],
            "errors_along_graph": [TensorError(**where, relative=error) for error in (0, 1e-4, None)],
            "fault": Fault(**where, relative=None, summary=name, command=name),
        },
        engine={"kernels": kernels, "work": [work], "work_notes": [name]},
        bench=bench,
    )
