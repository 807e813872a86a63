"""ONNX Runtime as the source of truth, and the metrics that compare against it."""
