"""Rules for ONNX Runtime's own operators, which its optimisers and quantisers write. Each file defines `RULES`."""
