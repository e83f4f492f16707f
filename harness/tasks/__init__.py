"""One file to a task: what goes into a model, what its outputs mean, and how they are judged."""
