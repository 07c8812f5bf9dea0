"""The built-in formats, one module for each family."""
