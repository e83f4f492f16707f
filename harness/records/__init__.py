"""The versioned records that commands return and store. No measuring and no rendering."""
