"""Reverse-mode differentiation: a program becomes another, which is compiled like any."""
