"""The formats of labelled data: one reader to a file, listed in `registry`."""
