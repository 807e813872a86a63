"""The kinds of input. Each reads the user's files, makes batches, maps results back and describes itself."""
