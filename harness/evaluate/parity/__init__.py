"""Whether a variant computes what the reference does."""
