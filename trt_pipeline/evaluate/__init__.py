"""Accuracy on labelled data: mAP, or top-1."""
