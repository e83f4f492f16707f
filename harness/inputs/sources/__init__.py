"""From MODEL to what is known of it before it sees data."""
