"""The in-memory model: loading, saving, looking things up and building new nodes."""
