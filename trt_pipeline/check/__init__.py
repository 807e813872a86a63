"""Comparing each graph with the user's model."""
