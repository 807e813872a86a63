"""A bundle as a model for nvinfer, the element that runs TensorRT in DeepStream."""
