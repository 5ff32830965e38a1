"""No text becomes code, and no text gets anything but a result or a `sparsec.Error`."""

import re
import subprocess

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import sparsec
from sparsec import limits
from sparsec.backends.c import toolchain
from sparsec.backends.c.names import comment, identifier
from sparsec.frontend.einsum import translate
from sparsec.frontend.parser import parse
from sparsec.frontend.program import read_program
from support.examples import assert_equal, csr, dense
from support.texts import GRAMMARS

SPMV = "y[i] = A[i,j] * x[j]"


@pytest.mark.parametrize("grammar", GRAMMARS)
@pytest.mark.slow
def test_fuzzed_text_is_compiled_or_refused(grammar, long):
    texts, attempt = GRAMMARS[grammar]

    @settings(
        max_examples=3000 if long else 25,
        derandomize=not long,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(texts)
    def check(text):
        attempt(text, run=long)

    check()


def test_no_macro_of_the_compiler_can_be_a_name(tmp_path):
    tools = toolchain.current().findings.compiler
    source = sparsec.compile("C[i,k] = exp(A[i,j]) * B[j,k] * 1j", formats={"B": "csr", "C": "csr"}).source
    (tmp_path / "kernel.c").write_text(source)
    command = [*tools.command, *tools.flags, "-Wno-error", "-E", "-dM", tmp_path / "kernel.c"]
    macros = set(re.findall(r"^#define (\w+) ", subprocess.check_output(command, text=True), re.M))
    assert len(macros) > 100 and not macros & set(map(identifier, macros))


def test_names_that_look_alike_or_mean_something_in_c():
    names = [
        "I",
        "exp",
        "memset",
        "threads",
        "ﬁ",
        "fi",
        "a__b",
        "a_b",
        "_",
        "x" * 99,
        "x" * 100,
        "_Pragma",
        "y1",
    ]
    operands = {name: dense(5, seed=seed) for seed, name in enumerate(names)}
    program = f"main[int] = {' + '.join(f'{name}[int] * {n + 1}' for n, name in enumerate(names))}"
    assert_equal(
        sparsec.evaluate(program, operands), sum(x * (n + 1) for n, x in enumerate(operands.values()))
    )


@pytest.mark.parametrize("text", ["a */ b", "a\nb", "a\rb", "a \\", "a ??/", "/*/", "**//", "a\u202eb"])
def test_a_comment_stays_one_line_of_comment(text):
    assert re.fullmatch(r"// [ -~]*", comment(text)) and not re.search(r"\\|\?|\*/|/\*", comment(text))


def test_comments_in_the_users_text_do_not_reach_the_c():
    kernel = sparsec.compile(f"{SPMV} # secret", formats={"A": "csr"}, schedule="parallel(i) # secret")
    assert "secret" not in kernel.source


def test_literals_reach_the_c_exactly():
    texts = [
        "010",
        "1e999",
        "5e-324",
        "0.1",
        "1.",
        "-9223372036854775807 - 1",
        "1.7976931348623157e308",
        "1e999j",
    ]
    values = [10, np.inf, 5e-324, 0.1, 1.0, -(2**63), 1.7976931348623157e308, complex(0, np.inf)]
    names = [f"y{number}" for number in range(len(texts))]
    program = "; ".join(f"{name} = {text}" for name, text in zip(names, texts, strict=True))
    assert list(sparsec.evaluate(program, outputs=names)) == values


def indices(count, prefix="i"):
    return ",".join(f"{prefix}{number}" for number in range(count))


def too_many_dimensions():
    """Neither NumPy nor SciPy can hold so many."""
    order, sparse = limits.ORDER + 1, pytest.importorskip("sparse")
    coordinates = np.zeros((order, 1), int)
    return sparse.COO(coordinates, np.ones(1), (1,) * order, has_duplicates=False, sorted=True)


PAST_A_LIMIT = {
    "length": (lambda: sparsec.compile("y = x" + " " * limits.TEXT_LENGTH), "100,000"),
    "format length": (lambda: sparsec.tensor(dense(2), "d" * (limits.TEXT_LENGTH + 1)), "100,000"),
    "schedule length": (lambda: sparsec.Schedule(";" * (limits.TEXT_LENGTH + 1)), "100,000"),
    "einsum length": (lambda: sparsec.einsum("i" * (limits.TEXT_LENGTH + 1), dense(2)), "100,000"),
    "calls": (lambda: sparsec.compile("y = " + "abs(" * 5000 + "x" + ")" * 5000), "100 deep"),
    "signs": (lambda: sparsec.compile("y = " + "-" * 5000 + "x"), "100 deep"),
    "terms": (lambda: sparsec.compile("y = x" + "+x" * 5000), "100 deep"),
    "subscripts": (lambda: sparsec.compile("y[i] = " + "d[" * 5000 + "i" + "]" * 5000), "100 deep"),
    "chains": (lambda: sparsec.compile("y[i] = " + "(0 < " * 40 + "i" + " < 2)" * 40), "counts twice"),
    "statements": (lambda: sparsec.compile("y = x;" * (limits.STATEMENTS + 1)), "200 statements"),
    "accesses": (lambda: sparsec.compile("y = x + x + x + x;" * 150), "500 tensor accesses"),
    "einsum operands": (lambda: sparsec.einsum(",".join("i" * 600), *[dense(2)] * 600), "operands"),
    "order": (lambda: sparsec.compile(f"y = A[{indices(limits.ORDER + 1)}]"), "64 dimensions"),
    "operand order": (lambda: sparsec.tensor(too_many_dimensions()), "65 dimensions; the limit is 64"),
    "einsum order": (lambda: sparsec.einsum("...,a", np.ones((1,) * limits.ORDER), np.ones(2)), "64"),
    "loops": (lambda: sparsec.compile(f"y = max({indices(90)}, x + {indices(90).replace(',', '+')})"), "80"),
    "steps": (lambda: sparsec.Schedule("unroll(i);" * (limits.STEPS + 1)), "1000 steps"),
    "block": (lambda: sparsec.tensor(csr(2, 2), f"bsr({limits.BLOCK_SIZE + 1},1)"), "65536"),
    "subscript": (lambda: sparsec.compile(f"y[i] = x[i + {limits.CONSTANT + 1}]"), "too large"),
    "literal": (lambda: sparsec.compile("y = " + "9" * 5000), "64 bits"),
    "factor": (lambda: sparsec.Schedule(f"split(i, a, b, {limits.CONSTANT + 1})"), str(limits.CONSTANT)),
    "extent": (lambda: sparsec.evaluate("y[i] = i", sizes={"i": limits.EXTENT + 1}), "extent|size"),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_limit_is_refused_in_a_few_lines(limit):
    attempt, words = PAST_A_LIMIT[limit]
    with pytest.raises(sparsec.Error, match=words) as caught:
        attempt()
    assert len(str(caught.value)) < 600


def test_a_schedule_cannot_nest_loops_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "LOOP_DEPTH", 3)
    with pytest.raises(sparsec.ScheduleError, match="at most 3 deep"):
        sparsec.compile("y[i] = x[i]", schedule="split(i, a, b, 9); split(b, c, d, 5); split(d, e, f, 2)")


def test_einsum_takes_as_many_operands_as_its_limit_says():
    count = limits.EINSUM_OPERANDS
    assert len(parse(translate(",".join("i" * count), [[False]] * count))) == 1


def test_nested_subscripts_in_parentheses_are_each_resolved_once():
    assert list(read_program("y(i) = " + "d(" * 60 + "i" + ")" * 60, (), ()).inputs) == ["d"]


def test_too_much_c_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "C_STATEMENTS", 5)
    with pytest.raises(sparsec.Error, match="more than 5 statements"):
        sparsec.compile("long[i] = A[i,j] * x[j]", formats={"A": "csr"})


def test_unrolling_stops_at_its_limit():
    steps = "split(i, a, b, 1000000); split(b, c, d, 1000); unroll(c); unroll(d)"
    counts = re.findall(
        r"^#pragma GCC unroll (\d+)", sparsec.compile("y[i] = x[i]", schedule=steps).source, re.M
    )
    assert counts and max(map(int, counts)) <= limits.UNROLL
