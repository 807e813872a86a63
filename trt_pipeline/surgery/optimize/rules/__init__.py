"""The rules, one to a file. Each defines `RULE`, and `passes/optimize.py` gives their order."""
