"""The `optimize` pass: exact rewrites that leave the builder less work."""
