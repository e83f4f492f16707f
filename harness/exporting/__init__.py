"""Makes each variant's file, checks it, and keeps the manifest."""
