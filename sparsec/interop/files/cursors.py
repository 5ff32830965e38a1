"""Tells whether every line of a block is a plain row of numbers, by moving cursors along all lines at once.

A set of places in the block has one bit for each byte. Adding the cursors to the places of the digits
carries each cursor to the end of its run of digits, so a step costs a few operations for 64 bytes.
"""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.uint64]


def _after(places: Places) -> Places:
    moved = places + places
    moved[1:] |= places[:-1] >> 63
    return moved


def _past(at: Places, run: Places) -> Places:
    """A carry reaches only the next word, so a run of over 64 bytes may lose its cursor and not be plain."""
    total = at + run
    total[1:] += (total < run)[:-1]
    total &= ~run
    return total


class _Block:
    """Each method takes at most one cursor a number, and drops those that stand before something else."""

    def __init__(self, lines: bytes) -> None:
        self._lines, self.codes = lines, np.frombuffer(lines, np.uint8)
        self._flags = np.zeros(len(lines) + -len(lines) % 64, bool)  # reused, so that it stays in the cache
        values = np.subtract(self.codes, ord("0"), out=self._flags[: len(lines)].view(np.uint8))
        self.digit = self._compared(np.less, values, 10)
        self.blank, self.end, self._minus = self.where(b" \t"), self.where(b"\n"), self.where(b"-")
        self.after_digit, starts = _after(self.digit), _after(self.end)
        starts[:1] |= 1
        self.first = self.past_blanks(starts)

    def _compared(self, comparison: np.ufunc, codes: NDArray[np.uint8], code: int) -> Places:
        comparison(codes, code, out=self._flags[: len(codes)])
        return np.packbits(self._flags, bitorder="little").view("<u8")

    def where(self, characters: bytes) -> Places:
        found = [self._compared(np.equal, self.codes, code) for code in characters if code in self._lines]
        return reduce(np.bitwise_or, found) if found else np.zeros_like(self.digit)

    def _past_word(self, at: Places, word: str) -> Places:
        for letter in word:
            at = _after(at & self.where(f"{letter}{letter.upper()}".encode()))
        return at

    def past_blanks(self, at: Places) -> Places:
        return _past(at, self.blank) if (at & self.blank).any() else at

    def past_gap(self, at: Places) -> Places:
        return _past(at & self.blank, self.blank)

    def past_index(self, at: Places) -> Places:
        return _past(at & self.digit, self.digit)

    def past_integer(self, at: Places) -> Places:
        return _past(at, self.digit | at & self._minus) & self.after_digit

    def past_real(self, at: Places) -> Places:
        point, e = self.where(b"."), self.where(b"eE")
        whole = _past(at, self.digit | at & self._minus)
        complete = self.after_digit | _after(point & self.after_digit)
        ends = _past(whole, self.digit | whole & point) & complete
        if (exponent := ends & e).any():
            sign: Places = _after(exponent) & (self._minus | self.where(b"+"))
            ends = _past(ends, self.digit | exponent | sign) & complete
        if (other := whole & ~(self.after_digit | point)).any():
            inf, nan = self._past_word(other, "inf"), self._past_word(other & at, "nan")
            ends |= inf & ~self.where(b"iI") | self._past_word(inf, "inity") | nan
        return ends


def count_entries(lines: bytes, field: str) -> int | None:
    """The number of whole `lines` that are not blank, if each is two indices and a value of `field`."""
    block = _Block(lines)
    at = block.past_index(block.past_gap(block.past_index(block.first)))
    for _ in range({"pattern": 0, "complex": 2}.get(field, 1)):
        at = (block.past_integer if field == "integer" else block.past_real)(block.past_gap(at))
    entries = block.past_blanks(at) & block.end
    return None if (block.end & ~(entries | block.first)).any() else int(np.bitwise_count(entries).sum())


def count_rows(lines: bytes, delimiter: bytes | None, width: int) -> int | None:
    """The number of whole `lines` that are not blank, if each is `width` real numbers.

    Every cell has a cursor of its own, so the steps do not grow with the width.
    """
    block = _Block(lines)
    filled = block.first & ~block.end
    if delimiter:
        between = block.where(delimiter)
        starts = filled | block.past_blanks(_after(between))
    else:
        between = _after(block.blank) & ~(block.blank | block.end | block.first)
        starts = filled | between
    stops = between | block.end & ~block.first
    if (stops & ~block.past_blanks(block.past_real(starts))).any():
        return None
    cells = np.flatnonzero(np.unpackbits(stops.view(np.uint8), bitorder="little").view(bool))
    lasts = np.flatnonzero(block.codes[cells] == ord("\n"))
    return len(lasts) if np.array_equal(lasts, np.arange(width - 1, len(cells), width)) else None
