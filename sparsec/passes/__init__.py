"""Rewrites from loop IR to loop IR. `sparsec/pipeline.py` has their order."""
