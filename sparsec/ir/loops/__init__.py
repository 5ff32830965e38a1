"""The loop IR: for, while, if, load and store. It knows no tensors and no formats.

It is imported as `ir`, which has all its nodes and constructors.
"""

from sparsec.ir.loops.expressions import *  # noqa: F403
from sparsec.ir.loops.statements import *  # noqa: F403
