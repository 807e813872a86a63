"""The rules, one to a file. Each defines `RULE`, and `driver.py` gives their order."""
