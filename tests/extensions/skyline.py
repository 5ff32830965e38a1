"""A level that stores all of a segment from its first entry to its last."""

import numpy as np

from sparsec.ir import loops as ir
from sparsec.ir.formats import Level, Packed


class Skyline(Level):
    arrays = ("pos", "shift")  # a coordinate is its position plus its parent's shift
    pads = True

    def first(self, fields, parent):
        return ir.index(fields["pos"][parent])

    def coordinate(self, fields, parent, position):
        return position + fields["shift"][parent]

    def search(self, fields, parent, start, end, target, how):
        return ir.minimum(ir.maximum(target - fields["shift"][parent], start), end)

    def pack(self, entries):
        low, high = np.full(entries.parent_count, entries.extent), np.zeros(entries.parent_count, int)
        np.minimum.at(low, entries.parents, entries.coordinates)
        np.maximum.at(high, entries.parents, entries.coordinates + 1)
        pos = np.concatenate([[0], np.cumsum(np.maximum(high - low, 0))])
        shift = low - pos[:-1]
        positions = entries.coordinates - shift[entries.parents]
        return Packed({"pos": pos, "shift": shift}, positions, int(pos[-1]))

    def unpack(self, fields, parent_count, extent):
        parents = np.repeat(np.arange(parent_count), np.diff(fields["pos"]))
        return parents, np.arange(len(parents)) + fields["shift"][parents]
