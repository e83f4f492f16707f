"""From checked variants to results."""
