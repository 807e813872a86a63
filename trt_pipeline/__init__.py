"""Turn a trained model into a TensorRT engine, with the evidence that it is right."""
