"""Running passes as the pipeline does, and comparing them with the same reference."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests.graphs import assert_valid, run
from trt_pipeline.check.original import Original
from trt_pipeline.engine.backends import find_backend
from trt_pipeline.engine.build import build_engine
from trt_pipeline.engine.options import BuildOptions
from trt_pipeline.graph.io import save_model
from trt_pipeline.graph.lookups import specs
from trt_pipeline.graph.model import Model
from trt_pipeline.recipe.profiles import BatchRange, resolve_profiles
from trt_pipeline.shapes import ShapeRange
from trt_pipeline.signature.reading import read_signature
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import compose_reference, run_passes
from trt_pipeline.surgery.registry import Step


@dataclass
class Edited:
    original: Model
    model: Model
    steps: list
    surgery: object

    @property
    def records(self):
        return self.surgery.records

    @property
    def record(self):
        return self.records[-1]

    @property
    def signature(self):
        return [str(spec) for spec in specs([*self.model.graph.inputs, *self.model.graph.outputs])]

    def run(self, **feeds):
        """The edited graph's outputs, once they are seen to equal the reference's."""
        assert_valid(self.model)
        actual = run(self.model, **feeds)
        expected = compose_reference(self.steps, self.records, Original(self.original, 1))(feeds, list(actual))
        for name, values in actual.items():
            assert (values.dtype, values.shape) == (expected[name].dtype, expected[name].shape), name
            np.testing.assert_allclose(values, expected[name], rtol=1e-4, atol=1e-5, err_msg=name)
        return actual


def edit(original, *entries):
    """Each entry is a pass's name or a one-key mapping, as in a recipe."""
    pairs = [(entry, {}) if isinstance(entry, str) else next(iter(entry.items())) for entry in entries]
    steps = [Step.of(name, **options) for name, options in pairs]
    model = original.copy()
    return Edited(original, model, steps, run_passes(model, steps, Context()))


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def rtx():
    return find_backend("rtx") or pytest.skip("TensorRT-RTX is not installed")


def build(model, folder, shapes=None):
    """A real plan, for batches of 1 to 4 if the model takes them. `shapes` fixes any other dynamic axes."""
    inputs = specs(model.graph.inputs)
    batch = BatchRange(min=1, opt=2, max=4) if any(spec.shape[:1] == (-1,) for spec in inputs) else None
    save_model(model, folder / "model.onnx")
    fixed = {spec.name: shapes[spec.name] for spec in inputs if shapes and -1 in spec.shape[1:]}
    ranges = {name: ShapeRange(min=shape, opt=shape, max=shape) for name, shape in fixed.items()}
    profiles = resolve_profiles(read_signature(model).inputs, batch, [ranges] if ranges else [])
    return build_engine(folder / "model.onnx", folder, rtx(), profiles, BuildOptions(gpus=["sm_89"]))
