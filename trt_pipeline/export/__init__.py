"""Getting an ONNX model from wherever the recipe says: a file, a URL, the hub or a framework."""
