"""The one seam to TensorRT, classic or RTX."""
