"""Whether a variant computes what the reference computes. docs/parity.md has the rules."""
