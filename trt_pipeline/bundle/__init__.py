"""The bundle: its manifest, and writing and opening it safely."""
