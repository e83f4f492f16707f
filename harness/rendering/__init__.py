"""From records to markdown, plots and terminal output. Nothing is measured here."""
