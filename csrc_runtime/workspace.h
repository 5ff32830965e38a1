// Putting the coordinates of a row in order.
//
// A row lists the coordinate of each of its terms. To leave out the repeats, each store's address would depend on
// a load, and hold up the loads after it. Once the list would pay for a scan of all columns, the remaining terms
// raise a flag for theirs instead.

typedef sc_index sc_indices __attribute__((vector_size(32), aligned(sizeof(sc_index))));

#define SC_MOST_RANKED 32 // coordinates whose ranks are counted at once; so many are read, however few there are

// For `most` coordinates from `first` on, how many in `list` are smaller. That takes no branch.
SC_INLINE void sc_rank(const sc_index *restrict list, int64_t count, int64_t first, int most, sc_index *restrict ranks) {
  static const sc_index numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
  const int width = 32 / sizeof(sc_index);
  sc_indices keys[sizeof(sc_index)] = {{0}}, rank[sizeof(sc_index)] = {{0}};
  // A vector of what has just been stored one by one has to wait for the cache, which a few would not repay.
  if (most == 8)
    for (int64_t n = 0; n < count; n++)
      SC_UNROLL(2)
      for (int v = 0; v < most / width; v++) keys[v] |= (*(const sc_indices *)&numbers[v * width] == (sc_index)n) & list[n];
  else
    SC_UNROLL(8)
    for (int v = 0; v < most / width; v++) keys[v] = *(const sc_indices *)&list[first + v * width];
  for (int64_t n = 0; n < count; n++)
    SC_UNROLL(8)
    for (int v = 0; v < most / width; v++) rank[v] -= list[n] < keys[v];
  SC_UNROLL(8)
  for (int v = 0; v < most / width; v++) *(sc_indices *)&ranks[first + v * width] = rank[v];
}

// The rank of each coordinate. Both arrays have room for a multiple of SC_MOST_RANKED.
SC_INLINE void sc_rank_all(const sc_index *restrict list, int64_t count, sc_index *restrict ranks) {
  if (count <= 8) sc_rank(list, count, 0, 8, ranks);
  else if (count <= 16) sc_rank(list, count, 0, 16, ranks);
  else for (int64_t n = 0; n < count; n += SC_MOST_RANKED) sc_rank(list, count, n, SC_MOST_RANKED, ranks);
}

#define SC_SHORT_ROW 64 // entries that are ranked sooner than they pass through a dense row

// Copies `count` entries in order, perhaps onto themselves. Fails, and writes nothing, if a coordinate repeats or
// there are many out of order.
static bool sc_sort_distinct_SCALAR(const sc_index *crd, const SCALAR_t *values, int64_t count, sc_index *to_crd, SCALAR_t *to_values) {
  if (count > SC_SHORT_ROW) {
    for (int64_t n = 1; n < count; n++)
      if (crd[n] <= crd[n - 1]) return false;
    if (to_crd != crd) __builtin_memmove(to_crd, crd, count * sizeof *crd), __builtin_memmove(to_values, values, count * sizeof *values);
    return true;
  }
  sc_index list[SC_SHORT_ROW], ranks[SC_SHORT_ROW], total = 0;
  SCALAR_t kept[SC_SHORT_ROW];
  for (int64_t n = 0; n < count; n++) {
    sc_keep_scalar();
    list[n] = crd[n], kept[n] = values[n];
  }
  sc_rank_all(list, count, ranks);
  for (int64_t n = 0; n < count; n++) {
    sc_keep_scalar();
    total += ranks[n];
  }
  if (2 * total != count * (count - 1)) return false; // equal coordinates share the lower rank
  for (int64_t n = 0; n < count; n++) to_crd[ranks[n]] = list[n], to_values[ranks[n]] = kept[n];
  return true;
}

// Sorts coordinates from `low` to `high`, least significant byte first. Returns the one of `list` and `spare` that has them.
SC_INLINE sc_index *sc_sort_by_bytes(sc_index *list, sc_index *spare, int64_t count, int64_t low, int64_t high) {
  for (int shift = 0; shift < 64 && (high - low) >> shift; shift += 8) {
    sc_index next[256] = {0}, *result = spare;
    for (int64_t n = 0; n < count; n++) next[(list[n] - low) >> shift & 255]++;
    for (sc_index digit = 0, start = 0; digit < 256; digit++) start = sc_open(&next[digit], start);
    for (int64_t n = 0; n < count; n++) result[next[(list[n] - low) >> shift & 255]++] = list[n];
    spare = list, list = result;
  }
  return list;
}

typedef int32_t sc_raised; // stores to the bytes of one word would wait for each other

typedef struct {
  int64_t extent;
  sc_index *list;
  sc_raised *flags;
  uint8_t *marks;
  // The terms of a recent row, and their distinct coordinates in order. Both count from its first term.
  sc_index *earlier, *earlier_sorted;
  int64_t earlier_count, earlier_length;
} sc_row_order;

static inline int64_t sc_most_terms(int64_t extent) { return extent / 8 + SC_SHORT_ROW; }

// The list may also hold every coordinate once, and is read and written a little past its end.
static inline int64_t sc_list_room(int64_t extent) { return extent + 2 * SC_SHORT_ROW; }

// The lengths of the arrays that sc_open_order divides up.
static inline int64_t sc_terms_room(int64_t extent) { return sc_list_room(extent) + 2 * (sc_most_terms(extent) + 8); }

static inline int64_t sc_flags_room(int64_t extent) { return extent + 64 + sc_mark_room(extent) / sizeof(sc_raised); }

// `flags` is zero, and is left so by each row.
static sc_row_order sc_open_order(sc_index *terms, sc_raised *flags, int64_t extent) {
  sc_index *earlier = terms + sc_list_room(extent);
  return (sc_row_order){extent, terms, flags, (uint8_t *)(flags + extent + 64), earlier, earlier + sc_most_terms(extent) + 8, 0, 0};
}

// The three functions below sort the `count` coordinates of a list, drop the repeats, and return how many are left.
SC_INLINE int64_t sc_order_by_ranks(sc_index *list, int64_t count) {
  sc_index ranks[SC_SHORT_ROW], ranked[SC_SHORT_ROW];
  uint64_t taken = 0; // equal coordinates share a rank
  int64_t length = 0;
  sc_rank_all(list, count, ranks);
  for (int64_t n = 0; n < count; n++) ranked[ranks[n]] = list[n], taken |= 1ull << ranks[n];
  for (; taken; taken &= taken - 1) list[length++] = ranked[__builtin_ctzll(taken)];
  return length;
}

// Marks are faster than a sort, unless there would be far more to scan than to sort.
SC_INLINE int64_t sc_order_by_marks(sc_index *restrict list, int64_t count, uint8_t *restrict marks) {
  sc_index low = list[0], high = low;
  for (int64_t n = 0; n < count; n++) low = list[n] < low ? list[n] : low, high = list[n] > high ? list[n] : high;
  if ((high - low) / 2048 > 100 + count) {
    const sc_index *sorted = sc_sort_by_bytes(list, list + count, count, low, high);
    int64_t length = 0;
    for (sc_index n = 0, last = -1; n < count; n++) length += sorted[n] != last, list[length - 1] = last = sorted[n];
    return length;
  }
  // Four at a time, as in a drain, and from far apart, since neighbours often share a byte and would wait for each other.
  for (int64_t n = 0, quarter = (count + 3) / 4; n < quarter; n++) {
    const int64_t a = list[n], b = list[quarter + n], c = list[count - 1 - quarter - n], d = list[count - 1 - n];
    sc_set_mark(marks, a), sc_set_mark(marks, b), sc_set_mark(marks, c), sc_set_mark(marks, d);
  }
  return sc_scan_marks(marks, low, high, list);
}

// With the coordinates whose flags are raised.
SC_INLINE int64_t sc_order_by_flags(sc_index *restrict list, int64_t count, sc_raised *restrict flags, uint8_t *restrict marks, int64_t extent) {
  for (int64_t n = 0; n < count; n++) flags[list[n]] = 1;
  for (int64_t first = 0; first < extent; first += 64) {
    bool raised[64];
    for (int n = 0; n < 64; n++) ((uint8_t *)raised)[n] = flags[first + n], flags[first + n] = 0;
    sc_set_word(marks + first / 8, sc_bits(raised));
  }
  return sc_scan_marks(marks, 0, extent, list);
}

// In whole vectors, since the branches of a remainder would cost more than the rest.
SC_INLINE void sc_shift(sc_index *shifted, const sc_index *list, int64_t count, sc_index by) {
  for (int64_t n = 0; n < count; n += sizeof(sc_indices) / sizeof by)
    *(sc_indices *)&shifted[n] = *(const sc_indices *)&list[n] + by;
}

// Whether a row has the terms of an earlier one, all moved by one distance, as most rows of a mesh do.
SC_INLINE bool sc_is_shifted(const sc_index *list, const sc_index *earlier, int64_t count) {
  if (list[count - 1] - list[0] != earlier[count - 1]) return false;
  sc_index differs = 0;
  for (int64_t n = 0; n < count; n++) differs |= (list[n] - list[0]) ^ earlier[n];
  return !differs;
}

// Orders a row that listed all its terms, and returns its length.
SC_INLINE int64_t sc_order_list(sc_row_order *order, int64_t count) {
  sc_index *list = order->list;
  if (count <= 1) return count;
  const sc_index origin = list[0];
  if (count == order->earlier_count && sc_is_shifted(list, order->earlier, count)) {
    sc_shift(list, order->earlier_sorted, order->earlier_length, origin);
    return order->earlier_length;
  }
  const bool is_kept = count <= sc_most_terms(order->extent);
  if (is_kept) sc_shift(order->earlier, list, order->earlier_count = count, -origin);
  // Where marks are listed by compressing bytes, they overtake ranks sooner.
  const bool is_short = count <= (SC_COMPRESSES_BYTES ? SC_MOST_RANKED : SC_SHORT_ROW);
  const int64_t length = is_short ? sc_order_by_ranks(list, count) : sc_order_by_marks(list, count, order->marks);
  if (is_kept) sc_shift(order->earlier_sorted, list, order->earlier_length = length, -origin);
  return length;
}

// Replaces the `count` listed terms by the row's distinct coordinates in order, and returns how many those are.
// The first is then repeated thrice, so that they can be taken in groups of four.
static int64_t sc_order_row(sc_row_order *order, int64_t count, bool lists_all) {
  sc_index *list = order->list;
  const int64_t length = lists_all ? sc_order_list(order, count) : sc_order_by_flags(list, count, order->flags, order->marks, order->extent);
  if (length) list[length] = list[length + 1] = list[length + 2] = list[0];
  return length;
}
