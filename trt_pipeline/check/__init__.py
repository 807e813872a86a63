"""Holding each graph to the oracle."""
