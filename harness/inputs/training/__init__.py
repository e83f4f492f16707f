"""Training of built-in models."""
