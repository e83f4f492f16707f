"""Processes in which anything that can crash or hang is run."""
