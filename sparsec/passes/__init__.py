"""Rewrites from loop IR to loop IR, each with a before and an after. `sparsec/pipeline.py` has their order."""
