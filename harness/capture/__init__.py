"""Turns a PyTorch module into graphs, and finds the input sizes for which each holds. Runs in workers."""
