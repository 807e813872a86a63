"""INT8 and FP8: calibrating on the samples, choosing the layers, and writing the Q/DQ nodes that TensorRT wants."""
