"""The check of all lines at once, against a regular expression for one line."""

import itertools
import random
import re

import pytest

from sparsec.interop.files.cursors import count_entries, count_rows

REAL = r"(-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|-?inf(inity)?|nan)"
VALUES = {"pattern": [], "integer": [r"-?\d+"], "real": [REAL], "complex": [REAL, REAL]}
WORDS = ["7", "1234567890" * 3, "-12", "1.", "-.5", "2.5E-07", "1e+5", "-Inf", "infinity", "NaN"]
STRAYS = [*"0 \t\n.-+eEx,/:%\r\0\xff", "inf", "nan", ""]


def expected(text, field):
    entry = r"[ \t]+".join([r"\d+", r"\d+", *VALUES[field]])
    lines = [content for line in text.split("\n") if (content := line.strip(" \t"))]
    return len(lines) if all(re.fullmatch(entry, line, re.IGNORECASE) for line in lines) else None


def expected_rows(text, delimiter, width):
    row = (rf"[ \t]*{delimiter}[ \t]*" if delimiter else r"[ \t]+").join([REAL] * width)
    lines = [content for line in text.split("\n") if (content := line.strip(" \t"))]
    return len(lines) if all(re.fullmatch(row, line, re.IGNORECASE) for line in lines) else None


def test_every_short_value():
    for letters in itertools.product(["1", ".", "-", "+", "e", " ", "inf", "nan", ""], repeat=4):
        text = f"1 2 {''.join(letters)}\n"
        assert count_entries(text.encode(), "real") == expected(text, "real"), text


@pytest.mark.parametrize("field", VALUES)
def test_lines_with_one_change_at_any_place_in_a_word_of_bits(field):
    rng, words = random.Random(0), WORDS[:3] if field == "integer" else WORDS
    for _ in range(500):
        rows = (rng.choices(WORDS[:2], k=2) + rng.choices(words, k=len(VALUES[field])) for _ in range(6))
        text = "\n".join(rng.choice([" ", "\t", "   "]).join(row) for row in rows)
        assert count_entries(f"{text}\n".encode(), field) == 6
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(STRAYS) + text[at + rng.randrange(2) :] + "\n"
        assert count_entries(text.encode("latin-1"), field) == expected(text, field), text


@pytest.mark.parametrize("delimiter", ["", ","])
def test_every_short_row(delimiter):
    for letters in itertools.product(["1", "-", ",", " ", "\n"], repeat=5):
        text = f"{''.join(letters)}\n"
        assert count_rows(text.encode(), delimiter.encode(), 2) == expected_rows(text, delimiter, 2), text


@pytest.mark.parametrize("width", [1, 2, 7])
@pytest.mark.parametrize("delimiter", ["", ",", ";"])
def test_rows_with_one_change_at_any_place(delimiter, width):
    rng, gaps = random.Random(0), [f"{delimiter} ", f"\t{delimiter}  ", delimiter or " "]
    for _ in range(200):
        text = "\n".join(rng.choice(gaps).join(rng.choices(WORDS, k=width)) for _ in range(4))
        assert count_rows(f"{text}\n".encode(), delimiter.encode(), width) == 4
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(STRAYS) + text[at + rng.randrange(2) :] + "\n"
        found = count_rows(text.encode("latin-1"), delimiter.encode(), width)
        assert found == expected_rows(text, delimiter, width), text


@pytest.mark.parametrize("text", [b"", b"\n", b" \t\n\n"])
def test_blank_lines_are_no_entries(text):
    assert count_entries(text, "real") == count_rows(text, None, 2) == count_rows(text, b",", 2) == 0


def test_a_fault_after_a_very_long_run_is_not_missed():
    for length in range(50, 200):
        assert count_entries(b"1 1 " + b"1" * length + b"x\n1 1 1\n", "real") is None
        assert count_rows(b"1 " + b"1" * length + b"x 1\n1 1 1\n", None, 3) is None
