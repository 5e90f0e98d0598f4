"""Training data on a Dask cluster. Every stage is a pure task for each partition, and a reduction."""
