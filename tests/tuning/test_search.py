"""The search, on simulated timings."""

import numpy as np

from benchmarks.gate_simulation import SCENARIOS
from benchmarks.tune_simulation import CHANGES, SimulatedLab, simulate
from trt_pipeline.tuning.search import find_winner
from trt_pipeline.tuning.variants import Change, name_of, settings_of


def test_it_finds_the_best_names_none_among_equals_and_never_takes_a_wrong_one():
    best, false, wrong = simulate(SCENARIOS["all three"], 40, seed=1)
    assert (best >= 0.95, false < 0.05, wrong) == (True, True, 0)


def test_a_candidate_that_was_lucky_once_does_not_win():
    class Lucky(SimulatedLab):
        def race(self, variant, *, final):
            self.effects = {} if final else {"unroll": 0.8}
            return super().race(variant, final=final)

    assert name_of(find_winner(Lucky(np.random.default_rng(0), SCENARIOS["quiet"]), CHANGES)) == "base"


def test_added_passes_and_changed_options_combine():
    changes = (
        Change("unroll", "nms", {"surgery.nms.unroll": 8}),
        Change("optimize", "optimize", passes=[{"optimize": {}}]),
        Change("fused", "fusion", passes=[{"fuse_attention": {}}]),
    )
    assert list(settings_of(changes, [{"nms": {}}]).items()) == [
        ("surgery", [{"nms": {}}, {"fuse_attention": {}}, {"optimize": {}}]),
        ("surgery.nms.unroll", 8),
    ]
