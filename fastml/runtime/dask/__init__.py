"""The executor for Dask clusters. Dask itself is imported lazily."""
