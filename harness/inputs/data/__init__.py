"""One reader to a format. Each gives the ways in which it could be read."""
