"""The only code that infers what a model's inputs and outputs mean."""
