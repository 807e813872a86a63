"""Models that feed an output back as an input: their sequences, and carrying them forward step by step."""
