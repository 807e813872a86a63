from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graphs import parse
from trt_pipeline.graph.inference import infer_shapes
from trt_pipeline.precision.convert import Converter
from trt_pipeline.precision.coverage import measure_coverage
from trt_pipeline.precision.formats import Format
from trt_pipeline.precision.islands import choose_narrow


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from(["wide", "narrow", "free", "free"])), min_size=3, max_size=7)
)
def test_no_other_choice_is_cheaper(nodes):
    """A Cast costs as much as four nodes in FP32. Here they are counted in the converted graph."""
    body = " ".join(f"[n{i}] t{i + 1} = Add(t{i}, t{other % (i + 1)})" for i, (other, _) in enumerate(nodes))
    model = parse(f"g (float[1] t0) => (float[1] t{len(nodes)}) {{ {body} }}")
    infer_shapes(model)
    wide, narrow, free = (
        {f"n{i}" for i, (_, k) in enumerate(nodes) if k == kind} for kind in ("wide", "narrow", "free")
    )
    converter = Converter(model, Format("fp16", 4), {}, ())

    def cost(chosen):
        return 4 * measure_coverage(converter.convert(chosen), "fp16").casts - len(chosen)

    chosen = choose_narrow(model, wide, narrow, ())
    assert narrow <= chosen <= narrow | free
    choices = (narrow | set(extra) for size in range(len(free) + 1) for extra in combinations(free, size))
    assert cost(chosen) == min(map(cost, choices))
