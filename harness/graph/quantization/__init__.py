"""The search's own quantizer."""
