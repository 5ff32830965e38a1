// Putting the touched coordinates of a row workspace in order.
// A row either lists its coordinates as they come, with a bool in `seen` for each, or only sets their bits in
// `marks`, which is faster for each term and slower for each row.

// Whether marking is faster, if the recent rows had `usual` entries. They then pay for scanning all marks.
SC_INLINE bool sc_marks_pay(int64_t usual, int64_t extent) { return usual > 10 + extent / 2048; }

#define SC_MOST_RANKED 32 // coordinates that are sorted by counting ranks; so many are read, however few there are

// Each coordinate's rank is counted without a branch, in `most` lanes of which `count` matter.
SC_INLINE void sc_sort_by_rank(const sc_index *restrict touched, int64_t count, int most, sc_index *restrict sorted) {
  typedef sc_index lanes __attribute__((vector_size(32), aligned(sizeof(sc_index))));
  const int width = 32 / sizeof(sc_index);
  union { lanes vector[sizeof(sc_index)]; sc_index of[SC_MOST_RANKED]; } rank = {{{0}}};
  for (int64_t n = 0; n < count; n++)
    SC_UNROLL(8)
    for (int v = 0; v < most / width; v++) rank.vector[v] -= touched[n] < *(const lanes *)&touched[v * width];
  for (int64_t n = 0; n < count; n++) sorted[rank.of[n]] = touched[n];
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
  if (count <= 8) sc_sort_by_rank(touched, count, 8, crd + start);
  else if (count <= 16) sc_sort_by_rank(touched, count, 16, crd + start);
  else sc_sort_by_rank(touched, count, SC_MOST_RANKED, crd + start);
  return crd + start;
}
