"""The HTML pages: single offline files with no scripts."""
