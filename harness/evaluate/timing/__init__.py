"""Who runs when, and what the times show."""
