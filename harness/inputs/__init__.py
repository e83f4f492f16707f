"""A model and its data: the first two stages of every command."""
