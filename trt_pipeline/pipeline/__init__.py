"""Running the stages of a recipe."""
