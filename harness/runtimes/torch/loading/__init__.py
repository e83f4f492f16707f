"""Builds a module and loads its weights."""
