"""Where a file loses time and accuracy."""
