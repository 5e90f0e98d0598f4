"""The recipe for texts on a Dask cluster: the same kernels on each partition, and sums between them."""
