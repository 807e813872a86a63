"""A model that has its own `NonMaxSuppression`: reading its detections, and giving it fixed shapes."""
