"""Each variant's file, and the manifest."""
