"""Hypothesis strategies for text in the four grammars, valid or nearly so, and what to do with each text.

A `try_*` function takes its text as far as it goes: through the compiler, and with `run`, through C.
"""

import re
from contextlib import contextmanager

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st

import sparsec
from sparsec.ir import algebra, dtypes
from sparsec.ir.notation.functions import FUNCTIONS
from sparsec.runtime.kernel import state_of
from support.examples import holey
from support.workloads import WORKLOADS

_TOKEN = re.compile(r"\w+|\*\*|//|->|\.\.\.|[-+*<>=!]=|.", re.S)
_ODD = [
    "",
    " ",
    "\n",
    "\r",
    "\0",
    "\\\n",
    "#",
    "*/",
    '"',
    "'",
    "²",
    "٣",
    "θ",
    "\u017f",
    "İ",
    "\ud800",
    "\u2028",
    "_",
]
_NUMBERS = [
    "0",
    "1",
    "2",
    "3",
    "4",
    "-1",
    "-5",
    "7",
    "64",
    "007",
    "65536",
    "65537",
    *map(str, (2**31, 2**40)),
]
_LITERALS = [
    *_NUMBERS,
    *map(str, (2**63 - 1, 2**63, 2**64 - 1, 2**64)),
    "0.0",
    ".5",
    "1e308",
    "1e999",
    "2j",
    "inf",
]
_OPERATORS = ["+", "-", "*", "*", "*", "/", "**", "<", ">=", "==", "!=", "&", "|", "where"]
_REDUCTIONS = [*algebra.MONOIDS, *algebra.LOCATORS]
_FUNCTIONS = [*FUNCTIONS, *dtypes.SUPPORTED, "stored", "-", "~"]
_LEVELS = ["dense", "compressed", "singleton", "padded", "diagonal"]
_STEPS = [name for name in vars(sparsec.Schedule) if not name.startswith("_")]

one = st.sampled_from


def _spelled(template, *parts):
    return st.builds(template.format, *parts)


def _joined(separator, part, least=0, most=3):
    return st.lists(part, min_size=least, max_size=most).map(separator.join)


def _or_damaged(valid, words):
    """Text from `valid`, half of the time with some tokens deleted, replaced or put in."""
    word = one(words) | one([*_ODD, *"()[],;:=."]) | st.characters()
    edits = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 2), word), min_size=1, max_size=3)

    def damaged(text, edits):
        tokens = _TOKEN.findall(text)
        for place, count, token in edits:
            place %= len(tokens) + 1
            tokens[place : place + count] = [token]
        return "".join(tokens)

    return valid | st.builds(damaged, valid, edits)


def _programs():
    index, number = one("ijijkt"), one(_NUMBERS)
    unusual = one(["{0}+1", "{0}-{2}", "{2}", "{2}*{0}+{1}", "d[{0}]", "d[{0}]+{1}", "-{0}", "{0}-{0}", "n"])
    subscript = st.one_of(
        index, index, index.map(str.lower), st.builds(str.format, unusual, index, index, number)
    )
    access = st.one_of(
        _spelled("{}[{}]", one("xydv"), subscript),
        _spelled("{}[{},{}]", one("ABXY"), subscript, subscript),
        _spelled("{}[{},{}]", one("AB"), index, index),
        _spelled("T[{},{},{}]", subscript, index, index),
    )
    value = st.recursive(
        st.one_of(access, one([*_LITERALS, "s", "n", "i", "j"]), access.map(str)),
        lambda inner: st.one_of(
            _spelled("({} {} {})", inner, one(_OPERATORS), inner),
            _spelled("{}({})", one(_FUNCTIONS), inner),
            _spelled("{}({}, {})", one(_REDUCTIONS), index, inner),
            _spelled("({} if {} else {})", inner, inner, inner),
            _spelled("{}imum({}, {})", one(["max", "min"]), inner, inner),
        ),
        max_leaves=6,
    )
    target = one(["Y[i,j]", "y[i]", "s", "Z[i,j,k]"]) | access
    statement = _spelled("{} {} {}", target, one(["="] * 6 + ["+=", "-=", "*=", "max=", "min="]), value)
    known = one([workload.text for workload in WORKLOADS])
    words = [*_OPERATORS, *_LITERALS, *_REDUCTIONS, *_FUNCTIONS, *"ijktABxyd", "if", "else"]
    return _or_damaged(st.one_of(statement, _joined("; ", statement, 2), known), words)


def _formats():
    number = one(_NUMBERS[:9])
    level = _spelled(
        "{}{}", one(_LEVELS), one([""] * 5 + ["(nonunique)", "(unordered)", "(nonunique, unordered)"])
    )
    slots = one(["i j", "i//2 j i%2", "i//3 j//2 i%3 j%2", "i j//1 j%1", "i", "i j k", "i//64 i%64", ""])

    @st.composite
    def general(draw):
        order = draw(st.permutations(draw(slots).split()))
        dimensions = ", ".join(sorted({slot[0] for slot in order}))
        return f"({dimensions}) -> ({', '.join(f'{slot}: {draw(level)}' for slot in order)})"

    valid = st.one_of(
        one(["dense", "csr", "csc", "coo", "dcsr", "dcsc", "csf", "ell", "dia"]),
        _spelled("bsr({},{})", number, number),
        _spelled("{}{}", _joined("", one("dsucq"), 1), one(["", "", ":1,0", ":0", ":2,0,1"])),
        general(),
    )
    return _or_damaged(valid, [*_LEVELS, *_NUMBERS[:9], "i", "j", "//", "%", "->", "bsr", "nonunique"])


def _schedules():
    loop = one(["i", "j", "k", "i", "j", "a", "b", "f", "Y.i", "T.j", "T.i", "Y_rf.b", "i_inner"])
    tensor, number = one(["A", "X", "Y", "T", "Y_rf", "Y_init", "A[i,j]", "X[j,k]", "B"]), one(_NUMBERS)
    format = _spelled('"{}"', _formats())
    notation = _spelled(
        "U[{}] = {}", _joined(",", one("ijk")), one(["A[i,j]", "A[i,j] * X[j,k]", "X[j,k]", "2"])
    )
    anything = st.one_of(loop, tensor, number, format, one(["True", "axis=0", 'parts="threads"', "self=1"]))
    step = st.one_of(
        _spelled("split({}, a, b, {}{})", loop, number, one(["", ', by="coordinate"'])),
        _spelled('split({}, a, b, parts="threads")', loop),
        _spelled("{}({})", one(["parallel", "vectorize", "unroll", "rfactor", "blockize"]), loop),
        _spelled("{}({}, {})", one(["compute_at", "cache_read", "cache_write"]), tensor, loop),
        _spelled("{}({}, {})", one(["reorder", "compute_with"]), loop, loop),
        _spelled("{}({})", one(["compute_inline", "compute_root", "double_buffer", "distribute"]), tensor),
        _spelled("fuse({}, {}, f)", loop, loop),
        _spelled("prefetch({}, {}, {})", tensor, loop, number),
        _spelled("slice_rows({}, {})", tensor, number),
        _spelled("convert({}, {})", tensor, format),
        _spelled("cache_read({}, {}, format={})", tensor, loop, format),
        _spelled('tensorize({}, "gemm")', loop),
        _spelled("precompute({})", notation | _programs()),
        _spelled("{}({})", one(_STEPS), _joined(", ", anything)),
    )
    return _or_damaged(_joined("; ", step, 1), [*_STEPS, *_NUMBERS, *"ijkabAXY"])


def _einsums():
    term = _joined("", one([*"ijkij", "Z", "d", "..."]))
    valid = _spelled("{}{}", _joined(",", term, 1), st.just("") | _spelled("->{}", term))
    return _or_damaged(valid, [*"ijkZ,", "->", "...", "-", ">"])


@contextmanager
def _refusal_allowed():
    try:
        yield
    except sparsec.ToolchainError:
        raise  # It is C that sparsec wrote which the compiler refused.
    except sparsec.Error:
        pass


def _operand(name, order):
    if name in ("d", "n"):
        return np.arange(4**order).reshape((4,) * order) % 4 if order else 1
    array = holey(*(4,) * order) if 0 < order <= 4 else np.ones((2,) * order)
    if order and name in ("A", "B", "T", "v"):
        return sp.csr_array(array) if order == 2 and name != "B" else sp.coo_array(array)
    return array


def _compile(program, run, **options):
    inputs = state_of(sparsec.compile(program)).family.program
    operands = {name: _operand(name, inputs.orders[tensor]) for name, tensor in inputs.inputs.items()}
    if re.search(r"\[t ?\+ ?1", program):
        options["sizes"] = {"t": 3}
    kernel = sparsec.compile(program, operands, **options)
    assert "sparsec_kernel" in kernel.source
    if run:
        kernel(operands)


def try_program(text, run):
    with _refusal_allowed():
        _compile(text, run)


def try_format(text, run):
    for order in (1, 2, 3):
        with _refusal_allowed():
            array, indices = holey(*(4,) * order), ",".join("ijk"[:order])
            np.testing.assert_array_equal(sparsec.tensor(array, text).toarray(), array)
            program = f"Y[{indices}] = A[{indices}] + B[{indices}]"
            kernel = sparsec.compile(program, formats={"A": text, "Y": text})
            if run:
                total = kernel(A=array, B=array)
                np.testing.assert_array_equal(sparsec.tensor(total).toarray(), 2 * array)


def try_schedule(text, run):
    for program in ("Y[i,k] = A[i,j] * X[j,k]", "T[i,j] = A[i,j] + B[i,j]; Y[i] = max(j, T[i,j])"):
        with _refusal_allowed():
            _compile(program, run, schedule=text)


def try_einsum(text, run):
    terms = text.partition("->")[0].split(",")
    orders = [min(4, len(re.findall(r"\w|\.\.\.", term))) for term in terms]
    operands = [_operand("AXB"[number % 3], order) for number, order in enumerate(orders)]
    with _refusal_allowed():
        if run:
            sparsec.einsum(text, *operands)
        else:
            from sparsec.frontend.einsum import translate

            sparsec.compile(translate(text, [[False] * order for order in orders]))


GRAMMARS = {
    "notation": (_programs(), try_program),
    "format": (_formats(), try_format),
    "schedule": (_schedules(), try_schedule),
    "einsum": (_einsums(), try_einsum),
}
