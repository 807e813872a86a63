"""Text as an input: reading it from files, and tokenizing it."""
