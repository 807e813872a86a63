import functools
import math

from trt_pipeline.precision.verdicts import Verdict
from trt_pipeline.quantize.search import Search

NAMES = [f"layer{index}" for index in range(20)]


def search(errors, forced=(), min_share=0.5, sizes=None, factor=1.0):
    """20 layers, whose errors add in squares and come out `factor` times as large as predicted."""
    sizes = {name: (sizes or {}).get(index, 10**9) for index, name in enumerate(NAMES)}
    shares = {name: size / sum(sizes.values()) for name, size in sizes.items()}
    errors, tried = {name: errors.get(index, 0.01) for index, name in enumerate(NAMES)}, []

    @functools.cache
    def attempt(chosen):
        tried.append(chosen)
        return Verdict(factor * math.hypot(*(errors[name] for name in chosen)), None)

    return Search(shares, lambda: errors, {NAMES[index] for index in forced}, min_share, attempt), tried


def left_out(trial):
    return {index for index, name in enumerate(NAMES) if name not in trial.chosen}


def test_a_model_that_passes_whole_takes_one_trial():
    found, tried = search({})
    assert (left_out(found.best()), len(tried)) == (set(), 1)
    assert "errors" not in vars(found)  # which would take a trial for each layer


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
