"""Tensors in files. `kinds` picks a reader or a writer, and `tensors` has `load` and `save`."""
