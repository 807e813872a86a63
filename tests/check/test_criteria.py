import pytest

from trt_pipeline.check.criteria import as_asked, float_criteria, surgery_criteria
from trt_pipeline.recipe.check import CheckOptions
from trt_pipeline.records.comparison import Criteria, DetectionTolerance, Tolerance
from trt_pipeline.records.signature import OutputMeaning, Signature


def giving(**dtypes):
    return Signature(outputs={name: OutputMeaning(dtype=dtype, shape=(-1,)) for name, dtype in dtypes.items()})


def test_surgery_gets_none_of_what_the_recipe_allows_rounding_but_a_few_near_ties():
    options = CheckOptions(tolerance={"relative": 0.5}, outputs={"mask": {"agreement": 0.9}})
    strict = surgery_criteria(float_criteria(options, "fp16", giving(mask="int64", labels="int64")))
    assert (strict.default.relative, strict.default.agreement) == (1e-4, 1)
    assert strict.outputs["mask"].agreement == 0.9999


@pytest.mark.parametrize("limit", [{"top_class": 0.99}, {"absolute": 9}, {"cosine": 0.5}, {"top_k": 5}])
def test_setting_one_limit_removes_no_other(limit):
    options, signature = CheckOptions(tolerance={"column": 0.3}, outputs={"y": limit}), giving(y="float32")
    exact = float_criteria(options, "fp16", signature)
    assert exact.outputs["y"].model_dump() == Tolerance(relative=0.01, column=0.3, **limit).model_dump()
    defaults = {"outputs": {"y": Tolerance(relative=0.2)}, "detection_tolerance": DetectionTolerance(score=0.15)}
    options = options.model_copy(update={"detections": DetectionTolerance(iou=0.8)})
    loose = as_asked(exact.model_copy(update=defaults), options, signature)
    assert loose.outputs["y"].model_dump() == Tolerance(relative=0.2, column=0.3, **limit).model_dump()
    assert (loose.detection_tolerance.iou, loose.detection_tolerance.score) == (0.8, 0.15)


def test_an_absolute_limit_on_floats_does_not_let_one_class_pass_for_another():
    options = CheckOptions(tolerance={"absolute": 2})
    criteria = float_criteria(options, "fp16", giving(y="float32", n="int64"))
    assert (criteria.default.absolute, criteria.outputs["n"].absolute) == (2, None)
    assert not float_criteria(options, "fp16", giving(n="int64")).outputs


def test_a_limit_of_a_later_release_is_kept_in_a_bundle_and_refused_in_a_recipe():
    assert Criteria.model_validate({"default": {"psnr": 30}}).model_dump()["default"]["psnr"] == 30
    with pytest.raises(ValueError, match="unknown key"):
        CheckOptions(tolerance={"psnr": 30})
