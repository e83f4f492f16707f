"""From text, pictures and sound to a model's inputs. The steps are data, and need no PyTorch."""
