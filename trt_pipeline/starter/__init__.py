"""Writing a first recipe for a model: what `init` does."""
