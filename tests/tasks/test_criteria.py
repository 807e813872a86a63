import pytest

from trt_pipeline.recipe.check import CheckOptions
from trt_pipeline.records.comparison import Limits
from trt_pipeline.records.signature import Signature
from trt_pipeline.shapes import TensorSpec
from trt_pipeline.tasks.criteria import float_criteria, quantised_criteria, surgery_criteria


def test_surgery_gets_none_of_what_the_recipe_allows_rounding_but_a_few_near_ties():
    options = CheckOptions(tolerance={"relative": 0.5}, outputs={"mask": {"agreement": 0.9}})
    strict = surgery_criteria(float_criteria(options.tolerances, "fp16", ["mask", "labels"], Signature()))
    assert (strict.default.relative, strict.default.agreement) == (1e-4, 1)
    assert strict.outputs["mask"].agreement == 0.9999


@pytest.mark.parametrize("limit", [{"top_class": 0.99}, {"absolute": 9}, {"cosine": 0.5}, {"top_k": 5}])
def test_setting_one_limit_removes_no_other(limit):
    options = CheckOptions(tolerance={"column": 0.3}, outputs={"y": limit}, detections={"iou": 0.9})
    exact = float_criteria(options.tolerances, "fp16", ["y"], Signature())
    assert exact.outputs["y"] == Limits(relative=0.01, column=0.3, **limit)
    loose = quantised_criteria(options.tolerances, exact, {"y": Limits(relative=0.2, top_class=0.8)})
    assert loose.outputs["y"] == Limits(**{"relative": 0.2, "top_class": 0.8, "column": 0.3} | limit)
    assert (loose.detection_tolerance.iou, loose.detection_tolerance.score) == (0.9, 0.15)


def test_an_absolute_limit_on_floats_does_not_let_one_class_pass_for_another():
    outputs = [TensorSpec(name=name, dtype=dtype, shape=(-1,)) for name, dtype in (("y", "float32"), ("n", "int64"))]
    asked = CheckOptions(tolerance={"absolute": 2}).tolerances
    criteria = float_criteria(asked.sparing_integers(outputs, ()), "fp16", ["y", "n"], Signature())
    assert (criteria.default.absolute, criteria.outputs["n"].absolute) == (2, None)
    assert asked.sparing_integers(outputs[1:], ()) == asked
