"""Turns a module into graphs, and finds the sizes at which each holds."""
