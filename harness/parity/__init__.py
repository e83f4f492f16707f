"""Whether a variant computes what the reference computes. docs/report.md has the rules."""
