import math
from itertools import pairwise

from tests.precision.lowering import normal
from tests.quantize.quantising import graph
from trt_pipeline.precision.verdicts import Verdict
from trt_pipeline.quantize.costs import Costs
from trt_pipeline.quantize.layers import as_layer, group_by_source
from trt_pipeline.quantize.search import Search
from trt_pipeline.quantize.work import Work

STEPS = ["x", *(f"t{index}" for index in range(19)), "y"]
CHAIN = graph((1, 2), " ".join(f"{b} = MatMul({a}, w)" for a, b in pairwise(STEPS)), w=normal(2, 2))
NAMES = [node.name for node in CHAIN.graph.nodes]


def search(errors, forced=(), min_share=0.5, sizes=None, factor=1.0):
    """A chain of 20 layers, whose errors add in squares and come out `factor` times as large as predicted."""
    work = {name: Work((sizes or {}).get(index, 10**9), 1, 1) for index, name in enumerate(NAMES)}
    costs = Costs(CHAIN, group_by_source([as_layer(node) for node in CHAIN.graph.nodes]), work, 1)
    errors, tried = {name: errors.get(index, 0.01) for index, name in enumerate(NAMES)}, []

    def attempt(chosen):
        tried.append(chosen)
        return Verdict(factor * math.hypot(*(errors[name] for name in chosen)), None)

    return Search(errors, costs, {NAMES[index] for index in forced}, min_share, attempt), tried


def left_out(trial):
    return {index for index, name in enumerate(NAMES) if name not in trial.chosen}


def test_a_model_that_passes_whole_takes_one_trial():
    found, tried = search({})
    assert (left_out(found.best()), len(tried)) == (set(), 1)


def test_only_the_culprits_are_left_out_however_far_off_the_prediction_is():
    found, tried = search({3: 0.2, 11: 0.1, 15: 0.02}, factor=10)
    assert left_out(found.best()) == {3, 11}
    assert len(tried) <= 3


def test_the_layer_with_fewer_multiplications_goes_first():
    assert left_out(search({3: 0.6, 4: 0.5}, sizes={4: 10**8})[0].best()) == {4}


def test_a_forced_layer_stays_and_others_make_up_for_it():
    assert left_out(search({3: 0.6, 4: 0.5}, forced=[3])[0].best()) == {4}


def test_the_margin_is_given_up_before_the_share():
    trial = search(dict.fromkeys(range(20), 0.3))[0].best()
    assert trial.share == 0.5
    assert 0.7 < trial.error < 1


def test_a_lower_aim_leaves_more_out():
    errors = {3: 0.3, 11: 0.2}
    assert [left_out(search(errors)[0].best(aim)) for aim in (1, 0.4, 0.1)] == [set(), {3}, {3, 11}]


def test_a_limit_that_needs_too_small_a_share_says_which():
    found, _ = search(dict.fromkeys(range(20), 0.4))
    assert found.best().error > 1
    assert 0.2 <= found.attainable().share <= 0.3


def test_a_small_layer_goes_where_that_saves_a_change_of_type():
    trial = search({}, sizes={0: 10**6, 1: 10**6, 10: 10**6})[0].best()
    assert left_out(trial) == {0, 1}
    assert not trial.sensitive
