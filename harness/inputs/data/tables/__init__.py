"""Tables: delimited text, JSON and Parquet, read a row at a time."""
