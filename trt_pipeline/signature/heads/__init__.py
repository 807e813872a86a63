"""The one reader of a detector's head, which `init`, the passes, `check` and `infer` all use."""
