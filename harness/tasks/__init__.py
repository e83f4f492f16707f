"""What goes into a model and what comes out, and how each kind of output is read."""
