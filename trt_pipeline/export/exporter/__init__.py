"""The program that runs in the framework's interpreter. It imports nothing from the rest of the package."""
