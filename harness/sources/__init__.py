"""A name, file, hub id or live module becomes one description of a model."""
