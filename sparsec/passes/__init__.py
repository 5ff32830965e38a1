"""The passes on the loop IR. Each is a function from a module to a module; `pipeline.py` lists them."""
