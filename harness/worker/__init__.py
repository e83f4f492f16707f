"""Runs whatever can crash or hang in a process of its own."""
