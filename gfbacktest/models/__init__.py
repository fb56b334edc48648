"""The built-in models and their search spaces."""
