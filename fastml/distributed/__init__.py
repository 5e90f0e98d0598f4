"""Map, shuffle and sum over Dask partitions. Dask is imported only once there is work for it."""
