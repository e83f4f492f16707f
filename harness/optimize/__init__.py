"""Makes a model's files, and says where they lose time and accuracy."""
