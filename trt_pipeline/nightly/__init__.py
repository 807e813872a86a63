"""Regression gates, and suites of recipes for nightly jobs."""
