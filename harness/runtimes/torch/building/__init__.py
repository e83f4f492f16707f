"""Makes PyTorch's own files."""
