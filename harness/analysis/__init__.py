"""`inspect` and `explain`: what a model is made of, and where it loses time and accuracy."""
