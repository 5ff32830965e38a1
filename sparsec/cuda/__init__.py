"""Runs the stages of the CUDA target through CuPy, which is imported at the first call."""
