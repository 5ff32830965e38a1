"""A kernel as a C function of its own name: `interface` designs it, and `header` and `source` print it."""
