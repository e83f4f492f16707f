"""One rewrite to a file. `catalog.py` lists them."""
