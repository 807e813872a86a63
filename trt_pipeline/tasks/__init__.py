"""The kinds of output, one to a module: how each is decoded, compared, scored and drawn."""
