"""Handing a bundle to whatever serves it: a package, a Triton repository or DeepStream."""
