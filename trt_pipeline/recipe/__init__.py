"""Reading and validating recipes."""
