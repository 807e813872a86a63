"""Searching for the fastest engine that is still right."""
