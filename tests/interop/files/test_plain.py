"""The parser in C, against a regular expression for what it takes and Python's `float` for the values."""

import itertools
import math
import random
import re
import struct
from decimal import Decimal, localcontext

import numpy as np
import pytest

import sparsec
from sparsec.backends.c import helpers
from sparsec.interop.files import plain
from sparsec.interop.files.text import Text

pytestmark = pytest.mark.shipped_flags

INTEGER, REAL = r"[-+]?\d{1,18}", r"[-+]?((\d+\.?\d*|\.\d+)([ed][-+]?\d+)?|inf(inity)?|nan)"
WORDS = ["7", "1234567890", "-12", "1.", "-.5", "+2.5E-07", "1d+5", "-Inf", "infinity", "NaN", "12345" * 6]
STRAYS = [*"0 \t\n.-+eEx,/:%\r\0\xff", "inf", "nan", "nan(1)", ""]
SHAPE = 2**40, 2**40


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr(plain, "_WORTH_BUILDING", 0)
    monkeypatch.setattr(plain, "_WORTH_A_THREAD", 8)


def expected(text, patterns, delimiter=""):
    """The cells of each line as floats, if all lines match."""
    gap = rf"[ \t]*{delimiter}[ \t]*" if delimiter else r"[ \t]+"
    lines = [content for line in re.split(r"\r?\n", text) if (content := line.strip(" \t"))]
    if not lines or not all(re.fullmatch(gap.join(patterns), line, re.IGNORECASE) for line in lines):
        return None
    return [[float(cell.lower().replace("d", "e")) for cell in re.split(gap, line)] for line in lines]


def table(text, width, delimiter=""):
    return plain.plain_table(Text("", text.encode("latin-1")), delimiter.encode() or None, width)


def entries(text, count, width, dtype):
    found = plain.plain_entries([text.encode("latin-1")], len(text), count, SHAPE, width, dtype)
    return found and np.column_stack([*(found[0] + 1), found[1]])


def assert_same(found, wanted, text):
    assert (found is None) == (wanted is None), text
    np.testing.assert_array_equal(found, wanted, text)


def changed(text, rng):
    at = rng.randrange(len(text) + 1)
    return text[:at] + rng.choice(STRAYS) + text[at + rng.randrange(2) :] + "\n"


def test_every_short_value():
    for letters in itertools.product(["1", ".", "-", "+", "e", " ", "inf", "nan", ""], repeat=4):
        text = f"1 {''.join(letters)}\n"
        assert_same(table(text, 2), expected(text, [REAL] * 2), text)


@pytest.mark.parametrize("delimiter", ["", ","])
def test_every_short_row(delimiter):
    for letters in itertools.product(["1", "-", ",", " ", "\n", "\r"], repeat=4):
        text = f"1{''.join(letters)}\n"
        assert_same(table(text, 2, delimiter), expected(text, [REAL] * 2, delimiter), text)


@pytest.mark.parametrize("width", [1, 2, 7])
@pytest.mark.parametrize("delimiter", ["", ",", ";"])
def test_rows_with_one_change_at_any_place(delimiter, width):
    rng, gaps = random.Random(0), [f"{delimiter} ", f"\t{delimiter}  ", delimiter or " "]
    for _ in range(200):
        text = "\n".join(rng.choice(gaps).join(rng.choices(WORDS, k=width)) for _ in range(4))
        assert table(f"{text}\n", width, delimiter).shape == (4, width)
        if not re.search(r"e\d{20}", text := changed(text, rng), re.IGNORECASE):
            assert_same(table(text, width, delimiter), expected(text, [REAL] * width, delimiter), text)


@pytest.mark.parametrize(("width", "dtype"), [(0, "float64"), (1, "int64"), (1, "float64"), (2, "float64")])
def test_entries_with_one_change_at_any_place(width, dtype):
    rng, (value, words) = random.Random(0), (INTEGER, WORDS[:3]) if dtype == "int64" else (REAL, WORDS[:-1])
    for _ in range(300):
        rows = (rng.choices(WORDS[:2], k=2) + rng.choices(words, k=width) for _ in range(6))
        text = changed("\n".join(rng.choice([" ", "\t", "   "]).join(row) for row in rows), rng)
        wanted = expected(text, [INTEGER, INTEGER] + [value] * width)
        if wanted and (len(wanted) != 6 or not all(1 <= n <= SHAPE[0] for row in wanted for n in row[:2])):
            wanted = None
        assert_same(entries(text, 6, width, dtype), wanted, text)


def test_integers_keep_all_their_bits():
    assert entries(f"1 1 {2**63 - 1}\n1 1 {1 - 2**63}\n", 2, 1, "int64")[:, 2].tolist() == [
        2**63 - 1,
        1 - 2**63,
    ]
    for too_long in (2**63, 2**64 + 1, 10**30):
        assert entries(f"1 1 {too_long}\n", 1, 1, "int64") is None
        assert entries(f"{too_long} 1 1\n", 1, 1, "int64") is None


def test_every_number_is_rounded_correctly(long):
    rng, cells = random.Random(0), ["-0", "0e999", "1e-400", "-1e400", "5e-324", "1e23", "9007199254740993"]
    for _ in range(300_000 if long else 5_000):
        anywhere = struct.unpack("d", struct.pack("Q", rng.randrange(0x7FE << 52)))[0]
        for number in (anywhere, rng.gauss(0, 1) * 10 ** rng.randrange(-6, 20)):
            with localcontext(prec=800):
                tie = (Decimal(number) + Decimal(math.nextafter(number, math.inf))) / 2
            cells += [repr(number), f"{number:.{rng.randrange(25)}e}", f"{number:.30f}"]
            cells += [f"{tie:.{digits}e}" for digits in (17, 18, 19, 25, 60)]
    found = table("\n".join(cells) + "\n", 1)[:, 0]
    np.testing.assert_array_equal(found.view(np.int64), np.array([*map(float, cells)]).view(np.int64))


def test_a_wide_first_line_allocates_no_more_than_the_text_could_fill():
    assert table("1 " * 10**6 + "\n1" * 10**6 + "\n", 10**6) is None


def test_a_file_loads_without_a_compiler(monkeypatch, tmp_path):
    def refuse(*_):
        raise sparsec.ToolchainError("No C compiler was found")

    monkeypatch.setattr(helpers, "_function", refuse)
    (tmp_path / "a.mtx").write_text("%%MatrixMarket matrix coordinate real general\n1 2 1\n1 2 0.5\n")
    assert sparsec.load("a.mtx").toarray().tolist() == [[0, 0.5]]
