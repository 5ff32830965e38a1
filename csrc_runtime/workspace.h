// Putting the touched coordinates of a row workspace in order.
// A row either lists its coordinates as they come, with a bool in `seen` for each, or only sets their bits in
// `marks`, which is faster for each term and slower for each row.

// Whether marking is faster, if the recent rows had `usual` entries. They then pay for scanning all marks.
SC_INLINE bool sc_marks_pay(int64_t usual, int64_t extent) { return usual > 10 + extent / 2048; }

#define SC_MOST_RANKED 32 // coordinates whose ranks are counted at once; so many are read, however few there are

// For `most` coordinates from `first` on, how many in `list` are smaller. That takes no branch.
SC_INLINE void sc_rank(const sc_index *restrict list, int64_t count, int64_t first, int most, sc_index *restrict ranks) {
  typedef sc_index lanes __attribute__((vector_size(32), aligned(sizeof(sc_index))));
  static const sc_index numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
  const int width = 32 / sizeof(sc_index);
  lanes keys[sizeof(sc_index)] = {{0}}, rank[sizeof(sc_index)] = {{0}};
  // A vector of what has just been stored one by one has to wait for the cache, which a few would not repay.
  if (most == 8)
    for (int64_t n = 0; n < count; n++)
      SC_UNROLL(2)
      for (int v = 0; v < most / width; v++) keys[v] |= (*(const lanes *)&numbers[v * width] == (sc_index)n) & list[n];
  else
    SC_UNROLL(8)
    for (int v = 0; v < most / width; v++) keys[v] = *(const lanes *)&list[first + v * width];
  for (int64_t n = 0; n < count; n++)
    SC_UNROLL(8)
    for (int v = 0; v < most / width; v++) rank[v] -= list[n] < keys[v];
  SC_UNROLL(8)
  for (int v = 0; v < most / width; v++) *(lanes *)&ranks[first + v * width] = rank[v];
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
    if (to_crd != crd) __builtin_memcpy(to_crd, crd, count * sizeof *crd), __builtin_memcpy(to_values, values, count * sizeof *values);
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

// As sc_sort_by_bytes. Marks are faster, unless there would be far more to scan than to sort.
SC_INLINE sc_index *sc_sort_long_list(sc_index *list, sc_index *spare, int64_t count, uint8_t *marks) {
  sc_index low = list[0], high = low;
  for (int64_t n = 0; n < count; n++) low = list[n] < low ? list[n] : low, high = list[n] > high ? list[n] : high;
  if ((high - low) / 2048 > 100 + count) return sc_sort_by_bytes(list, spare, count, low, high);
  for (int64_t n = 0; n < count; n++) sc_set_mark(marks, list[n]);
  sc_scan_marks(marks, low, high, list);
  return list;
}

// Returns the distinct coordinates in `touched` in order, there or in crd[start:]. They are then no longer `seen`.
// `touched` has room for SC_MOST_RANKED more.
static sc_index *sc_sort_touched(sc_index *touched, int64_t count, bool *seen, uint8_t *marks, sc_index *crd, int64_t start) {
  for (int64_t n = 0; n < count; n++) seen[touched[n]] = false;
  if (count <= 1) return touched;
  if (count > SC_MOST_RANKED) return sc_sort_long_list(touched, crd + start, count, marks);
  sc_index ranks[SC_MOST_RANKED];
  sc_rank_all(touched, count, ranks);
  for (int64_t n = 0; n < count; n++) crd[start + ranks[n]] = touched[n];
  return crd + start;
}
