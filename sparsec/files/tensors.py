"""Pickles of release 0.1.0 look for these functions here."""

from sparsec.interop.files.tensors import load, save

__all__ = ["load", "save"]
