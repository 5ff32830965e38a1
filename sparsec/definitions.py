"""Pickles of release 0.1.0 look for these classes here."""

from sparsec.ir.definitions import Function, Intrinsic, Monoid

__all__ = ["Function", "Intrinsic", "Monoid"]
