"""Small passes, one to a file. Each matches a pattern in any graph, and `tune` keeps it where it is faster."""
