"""Many comparisons, here or on a Dask cluster."""
