"""Statements become blocks with one reduction each, and get their loop order and storage."""
