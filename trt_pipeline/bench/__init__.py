"""Timing an engine."""
