"""What the passes for detectors share."""
