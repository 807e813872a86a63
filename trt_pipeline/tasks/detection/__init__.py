"""Detectors: reading their heads, and comparing, scoring and drawing what they find."""
