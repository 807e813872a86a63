"""The passes that a recipe can name. Each module defines one `PASS`, and its file name is the name in recipes."""
