"""A dense reference for sparsec's notation, and generators of cases to hold against it.

Nothing here shares code with the compiler, and only the modules that call it import it.
"""
