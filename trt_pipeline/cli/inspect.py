"""`inspect`."""


def inspect() -> None:
    """Describe a model, a plan or a bundle."""
