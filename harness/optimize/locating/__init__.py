"""The layer at which a rejected file leaves the reference."""
