"""The kinds of output, one to a module: how each is recognised, decoded, compared, scored and drawn."""
