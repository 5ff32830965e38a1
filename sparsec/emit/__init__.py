"""The printers. Only they produce C text."""
