"""Rewriting what a backend lacks into operators that it has."""
