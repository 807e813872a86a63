from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.sample_set import open_samples
from trt_pipeline.signature.reading import read_signature


def samples_for(model, **section):
    """A recipe's samples for a graph that no pass has edited."""
    options = SampleOptions(**section)
    return open_samples(options, model, read_signature(model, options))
