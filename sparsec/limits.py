"""Limits far above real use. Past one, the refusal is quick instead of a hung compiler."""

TEXT_LENGTH = 100_000
NESTING = 100
STATEMENTS = 200
ACCESSES = 500
OPERATIONS = 10_000
EINSUM_OPERANDS = NESTING - 3  # their product is one nested expression
ORDER = 64  # NumPy's
LOOP_DEPTH = ORDER + 16  # a deeper nest would reach the limit of recursion in Python
WHILE_DEPTH = 16
STEPS = 1_000
PARTS = 2**16  # of one split
BLOCK_SIZE = 2**16
CONSTANT = 2**40  # subscript constants, coefficients and split factors
EXTENT = 2**62
UNROLL = 256  # iterations of one loop that are written out; longer loops are unrolled in part
C_STATEMENTS = 50_000
