"""One statement on Dask arrays, as a graph of kernel calls on their blocks."""
