"""One reader per format, each giving samples that are read a batch at a time."""
