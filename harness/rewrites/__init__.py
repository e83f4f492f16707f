"""Small passes, one to a file. Each matches a pattern, and `tune` keeps it where it is faster."""
