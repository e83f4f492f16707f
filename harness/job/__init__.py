"""Brings a model and its data together: the first step of every command."""
