from trt_pipeline.recipe.check import CheckOptions
from trt_pipeline.tasks.criteria import float_criteria, surgery_criteria
from trt_pipeline.tasks.promises import Promises


def test_surgery_gets_none_of_what_the_recipe_allows_rounding_but_a_few_near_ties():
    options = CheckOptions(tolerance={"relative": 0.5}, outputs={"mask": {"agreement": 0.9}})
    strict = surgery_criteria(float_criteria(options.tolerances, "fp16", ["mask", "labels"], Promises()))
    assert (strict.default.relative, strict.default.agreement) == (1e-4, 1)
    assert strict.outputs["mask"].agreement == 0.9999
