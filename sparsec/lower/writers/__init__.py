"""One writer for each way of storing a result. They share the interface in `base`."""
