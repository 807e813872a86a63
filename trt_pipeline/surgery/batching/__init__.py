"""Freeing a fixed batch: probe the graph, place the batch in every tensor, rewrite, and prove the result."""
