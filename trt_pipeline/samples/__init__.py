"""The inputs that a model is calibrated, checked and benchmarked on."""
