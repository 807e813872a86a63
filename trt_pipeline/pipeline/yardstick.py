"""What `precision` and `check` measure a graph with: shapes, samples, the reference and the limits."""

from __future__ import annotations

from functools import cached_property

from trt_pipeline.check.criteria import final_criteria
from trt_pipeline.check.original import Original
from trt_pipeline.errors import InputError
from trt_pipeline.pipeline.job import Job
from trt_pipeline.recipe.profiles import resolve_profiles
from trt_pipeline.samples.images import list_images
from trt_pipeline.samples.options import SampleOptions
from trt_pipeline.samples.sample_set import SampleSet, spread
from trt_pipeline.shapes import Array, Tensors
from trt_pipeline.storage import sha256_file
from trt_pipeline.surgery.contract import Evaluate
from trt_pipeline.surgery.driver import compose_reference
from trt_pipeline.tasks.detections import CANDIDATES
from trt_pipeline.tasks.promises import collect_promises


class Yardstick:
    """Cheap to make. No graph or sample is loaded until a stage misses the cache."""

    def __init__(self, job: Job) -> None:
        self._job, recipe = job, job.recipe
        self._outputs = [spec.name for spec in job.edited.outputs]
        self.profiles = resolve_profiles(job.edited.inputs, recipe.batch, recipe.profiles)
        self.promises = collect_promises(job.manifest.passes, self._outputs)
        # A graph that came in FP16, or that may use TF32, rounds like FP16 whatever the recipe's precision.
        rounding: str = recipe.precision.type
        if rounding == "fp32":
            rounding = job.edited.narrow_type or ("fp16" if recipe.build.tf32 else "fp32")
        self.criteria = final_criteria(recipe.check, rounding, self._outputs, self.promises.detections)
        sample_hashes = _hash_samples(recipe.samples)
        job.update(inputs=job.manifest.inputs | sample_hashes)
        #: Everything that decides a measurement, for cache keys.
        self.key = {
            "original": job.written["export"],
            "steps": job.manifest.recipe["surgery"],
            "profiles": self.profiles,
            "samples": [recipe.samples, sample_hashes],
            "criteria": self.criteria,
            "threads": recipe.check.threads,
        }

    @cached_property
    def samples(self) -> SampleSet:
        return SampleSet(self._job.recipe.samples, self._job.model("surgery"), self.promises.pixel_inputs)

    def reference(self, feeds: Tensors) -> dict[str, Array]:
        """What the final graph should give, from the exported graph and each pass's numpy counterpart."""
        values = self._evaluate(feeds, self._outputs)
        wanted = [*self._outputs, CANDIDATES] if self.criteria.detections else self._outputs
        return {name: values[name] for name in wanted if name in values}

    @cached_property
    def _evaluate(self) -> Evaluate:
        original = Original(self._job.model("export"), self._job.recipe.check.threads)
        return compose_reference(self._job.recipe.surgery, self._job.manifest.passes, original)


def _hash_samples(options: SampleOptions) -> dict[str, str]:
    files = {f"samples/{options.npz.name}": options.npz} if options.npz else {}
    hashes = {}
    if folder := options.images:
        found = list_images(folder)
        hashes["samples/count"] = str(len(found))
        # Beside an npz, its length decides which images are used.
        used = found if options.npz else [found[index] for index in spread(len(found), options.limit)]
        files |= {f"samples/{path.relative_to(folder).as_posix()}": path for path in used}
    try:
        return hashes | {label: sha256_file(path) for label, path in files.items()}
    except OSError as error:
        message = f"cannot read the samples {error.filename}: {error.strerror}. Paths are relative to the recipe."
        raise InputError(message, key=("samples",)) from error
