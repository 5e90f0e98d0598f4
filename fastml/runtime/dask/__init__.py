"""The executor for Dask clusters. Dask itself is imported only once there is work for it."""
