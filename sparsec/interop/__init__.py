"""Bridges to files and to other libraries."""
