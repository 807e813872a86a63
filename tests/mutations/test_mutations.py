import pytest

from tests.mutations.faults import FAULTS
from tests.mutations.models import SMALL_KINDS, small_recipe
from tests.mutations.trial import Target

#: The faults that must change the answers of each small model, so that catching them is no empty claim.
HARMFUL = {
    "classifier": {"zero_scores", "swap_classes"},
    "embedding": {"swap_rows", "drop_a_bias", "swap_rgb"},
    "tensor": {"swap_rows", "ruin_a_column", "swap_rgb"},
    "raw head": {"zero_scores", "swap_classes", "swap_x_and_y", "swap_rows", "shift_boxes"},
    "detector": {"zero_scores", "swap_classes", "swap_x_and_y", "swap_rows", "shift_boxes", "ruin_a_column"},
}


@pytest.mark.parametrize("kind", SMALL_KINDS)
def test_the_clean_graph_passes_and_every_fault_that_changes_an_answer_is_caught(kind, tmp_path):
    target = Target(small_recipe(kind, tmp_path), kind, tmp_path / "bundle")
    assert target.passes(target.model, target.run)
    outcomes = {fault.__name__: outcome for fault in FAULTS if (outcome := target.plant(fault, seed=0))}
    harmful = {name for name, outcome in outcomes.items() if outcome.changed}
    assert harmful >= HARMFUL[kind]
    assert {name for name in harmful if not outcomes[name].caught} == set()
