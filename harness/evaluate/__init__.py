"""Runs variants in processes of their own, to check and to time them."""
