"""Two functions with their gradients: `tan` from libm, and `versin` from C of its own."""

import numpy as np

from sparsec.ir import dtypes
from sparsec.ir.notation.functions import SIN, define, libm, times
from sparsec.ir.notation.untyped import call

define("tan", np.tan, libm=libm("tan"), pull_back=times(lambda x, y: call("+", 1, call("*", y, y))))

define(
    "versin",
    lambda x: 1 - np.cos(x),
    signature=lambda dtype: dtypes.resolve(np.cos, [dtype]),
    helpers="SC_INLINE FLOAT_t sc_versin_FLOAT(FLOAT_t x) { return 1 - LIBM(cos)(x); }",
    pull_back=times(lambda x, y: call(SIN, x)),
)
