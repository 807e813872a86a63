"""Which axis of each tensor counts samples, and which axes belong together."""
