import pytest

from tests.mutations.models import SMALL_MODELS, small_target

#: The faults that must change the answers of each small model, so that catching them is no empty claim.
HARMFUL = {
    "classifier": {"zero_scores", "swap_classes"},
    "embedding": {"swap_rows", "drop_a_bias", "swap_rgb"},
    "tensor": {"swap_rows", "ruin_a_column", "swap_rgb"},
    "raw head": {"zero_scores", "swap_classes", "swap_x_and_y", "swap_rows", "shift_boxes"},
    "detector": {"zero_scores", "swap_classes", "swap_x_and_y", "swap_rows", "shift_boxes", "ruin_a_column"},
    "class map": {"ruin_a_corner", "lose_a_class"},
    "tokens": {"ruin_a_corner", "spoil_real_tokens"},
    "segmenter": {"swap_rows", "swap_rgb", "drop_a_bias", "ruin_an_edge"},
    "argmax": {"swap_rows", "swap_rgb", "lose_a_class"},
    "upscaler": {"swap_rgb", "ruin_a_corner", "ruin_an_edge"},
    "depth": {"swap_rgb", "drop_a_bias", "ruin_an_edge"},
    "tagger": {"swap_classes", "swap_rows"},
    "reranker": {"swap_rows", "drop_a_bias", "ruin_a_column"},
    "speech": {"swap_classes", "swap_rows"},
    "lines": {"swap_classes", "swap_rgb"},
    "rare class in INT8": {"ruin_a_corner", "lose_a_class"},
    "tokens in INT8": {"ruin_a_corner", "spoil_real_tokens"},
}


@pytest.mark.parametrize("model", SMALL_MODELS)
def test_the_clean_graph_passes_and_every_fault_that_changes_an_answer_is_caught(model, tmp_path):
    target = small_target(model, tmp_path / "model")
    assert target.passes(target.model, target.run)
    outcomes = {fault.__name__: outcome for fault in target.faults if (outcome := target.plant(fault, seed=0))}
    harmful = {name for name, outcome in outcomes.items() if outcome.changed}
    assert harmful >= HARMFUL[model]
    assert {name for name in harmful if not outcomes[name].caught} == set()
