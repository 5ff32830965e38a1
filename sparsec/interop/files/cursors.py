"""Tells whether every line of a block is a plain entry, by moving a cursor along all lines at once.

A set of places in the block has one bit for each byte. Adding the cursors to the places of the digits
carries each cursor to the end of its run of digits, so a step costs a few operations for 64 bytes.
"""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.uint64]


def _sum(a: Places, b: Places) -> Places:
    """A carry reaches only the next word, so a run of over 64 bytes may lose its cursor and not be plain."""
    total = a + b
    total[1:] += (total < a)[:-1]
    return total


def _past_any(at: Places, run: Places) -> Places:
    return _sum(at, run) & ~run


def _past_some(at: Places, run: Places) -> Places:
    return _past_any(at & run, run)


def _past_one(at: Places, character: Places) -> Places:
    found = at & character
    return _sum(found, found) if found.any() else found


def _past_optional(at: Places, character: Places) -> Places:
    return at & ~character | _past_one(at, character)


class _Block:
    """Each method takes at most one cursor a line, and drops those that stand before something else."""

    def __init__(self, lines: bytes) -> None:
        self._lines, self._codes = lines, np.frombuffer(lines, np.uint8)
        self._flags = np.zeros(len(lines) + -len(lines) % 64, bool)  # reused, so that it stays in the cache
        self.digit = self._compared(np.greater_equal, ord("0")) & self._compared(np.less_equal, ord("9"))
        self.blank, self.end, self._minus = self._where(" \t"), self._where("\n"), self._where("-")

    def _compared(self, comparison: np.ufunc, code: int) -> Places:
        comparison(self._codes, code, out=self._flags[: len(self._codes)])
        return np.packbits(self._flags, bitorder="little").view("<u8")

    def _where(self, characters: str) -> Places:
        found = [self._compared(np.equal, code) for code in characters.encode() if code in self._lines]
        return reduce(np.bitwise_or, found) if found else np.zeros_like(self.digit)

    def _past_word(self, at: Places, word: str) -> Places:
        for letter in word:
            at = _past_one(at, self._where(letter + letter.upper()))
        return at

    def past_integer(self, at: Places) -> Places:
        return _past_some(_past_optional(at, self._minus), self.digit)

    def past_real(self, at: Places) -> Places:
        unsigned, point, e = _past_optional(at, self._minus), self._where("."), self._where("eE")
        whole = _past_some(unsigned, self.digit)
        bare_fraction = _past_one(unsigned, point) & self.digit
        mantissa = _past_any(_past_optional(whole, point) | bare_fraction, self.digit)
        exponent = _past_one(mantissa, e)
        if exponent.any():
            exponent = _past_some(_past_optional(exponent, self._minus | self._where("+")), self.digit)
        other = unsigned & ~(self.digit | point)
        ends = mantissa & ~e | exponent
        if other.any():
            inf, nan = self._past_word(other, "inf"), self._past_word(other & at, "nan")
            ends |= inf & (self.blank | self.end) | self._past_word(inf, "inity") | nan
        return ends


def count_entries(lines: bytes, field: str) -> int | None:
    """The number of whole `lines` that are not blank, if each is two indices and a value of `field`."""
    block = _Block(lines)
    starts = _past_one(block.end, block.end)
    starts[:1] |= 1
    first = _past_any(starts, block.blank)
    at = _past_some(_past_some(_past_some(first, block.digit), block.blank), block.digit)
    for _ in range({"pattern": 0, "complex": 2}.get(field, 1)):
        at = (block.past_integer if field == "integer" else block.past_real)(_past_some(at, block.blank))
    entries = _past_any(at, block.blank) & block.end
    return None if (block.end & ~(entries | first)).any() else int(np.bitwise_count(entries).sum())
