"""Kernels and their calls: operands in, a variant chosen and launched, results out."""
