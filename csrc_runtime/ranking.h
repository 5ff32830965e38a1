// The largest entries of a row, as a heap of `size` entries from position `start` on, with the least on top.

// NaN is the largest value, and of equal values the one with the lower coordinate is the larger.
SC_INLINE bool sc_ranks_below_SCALAR(SCALAR_t a, int64_t a_at, SCALAR_t b, int64_t b_at) {
  const bool a_nan = sc_isnan_SCALAR(a), b_nan = sc_isnan_SCALAR(b);
  return a == b || (a_nan && b_nan) ? a_at > b_at : b_nan || a < b;
}

// Puts an entry in the place of the top, and lets it sink. With `by_coordinate`, the top is the last entry of the row.
SC_INLINE void sc_sink_SCALAR(sc_index *crd, SCALAR_t *values, int64_t at, int64_t size, int64_t column, SCALAR_t value, bool by_coordinate) {
  for (int64_t child; (child = 2 * at + 1) < size; at = child) {
    if (child + 1 < size)
      child += by_coordinate ? crd[child + 1] > crd[child] : sc_ranks_below_SCALAR(values[child + 1], crd[child + 1], values[child], crd[child]);
    if (by_coordinate ? crd[child] < column : !sc_ranks_below_SCALAR(values[child], crd[child], value, column)) break;
    crd[at] = crd[child], values[at] = values[child];
  }
  crd[at] = column, values[at] = value;
}

// Returns the new size, which is at `most` that. There is room for one more entry.
static int64_t sc_offer_SCALAR(sc_index *crd, SCALAR_t *values, int64_t start, int64_t size, int64_t most, int64_t column, SCALAR_t value) {
  crd += start, values += start;
  if (size >= most) {
    if (size && sc_ranks_below_SCALAR(values[0], crd[0], value, column)) sc_sink_SCALAR(crd, values, 0, size, column, value, false);
    return size;
  }
  int64_t at = size;
  for (int64_t parent; at && (parent = (at - 1) / 2, sc_ranks_below_SCALAR(value, column, values[parent], crd[parent])); at = parent)
    crd[at] = crd[parent], values[at] = values[parent];
  crd[at] = column, values[at] = value;
  return size + 1;
}

// Drops the negative entries that the row's absent `zeros` push out, and sorts the rest by coordinate. Returns their number.
static int64_t sc_close_heap_SCALAR(sc_index *crd, SCALAR_t *values, int64_t start, int64_t size, int64_t most, int64_t zeros) {
  if (!size) return 0;
  crd += start, values += start;
  for (; size && size > most - zeros && (double)values[0] < 0; size--) sc_sink_SCALAR(crd, values, 0, size - 1, crd[size - 1], values[size - 1], false);
  for (int64_t at = size / 2 - 1; at >= 0; at--) sc_sink_SCALAR(crd, values, at, size, crd[at], values[at], true);
  for (int64_t end = size - 1; end > 0; end--) {
    const sc_index column = crd[end];
    const SCALAR_t value = values[end];
    crd[end] = crd[0], values[end] = values[0];
    sc_sink_SCALAR(crd, values, 0, end, column, value, true);
  }
  return size;
}
