"""Rewrites of the graph, one pass to a file."""
