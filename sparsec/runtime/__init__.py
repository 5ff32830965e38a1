"""Operands in, results out, and the toolchain and caches between them."""
