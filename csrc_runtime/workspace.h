// Putting the touched coordinates of a row workspace in order.

// One bit for each coordinate, and after those one bit for each of their words.
static inline int64_t sc_bitmap_words(int64_t extent) { return (extent / 4096 + 1) * 65; }

#define SC_MOST_RANKED 32 // coordinates that are sorted by counting ranks; so many are read, however few there are

// Each coordinate's rank is counted without a branch, in `most` lanes of which `count` matter.
SC_INLINE void sc_sort_by_rank(const sc_index *restrict touched, int64_t count, int most, sc_index *restrict sorted) {
  typedef sc_index lanes __attribute__((vector_size(32), aligned(sizeof(sc_index))));
  const int width = 32 / sizeof(sc_index);
  union { lanes vector[sizeof(sc_index)]; sc_index of[SC_MOST_RANKED]; } rank = {{{0}}};
  for (int64_t n = 0; n < count; n++)
    for (int v = 0; v < most / width; v++) rank.vector[v] -= touched[n] < *(const lanes *)&touched[v * width];
  for (int64_t n = 0; n < count; n++) sorted[rank.of[n]] = touched[n];
}

// Write the distinct coordinates in `touched` to crd[start:] in order. `touched` has room for at least
// SC_MOST_RANKED, and `bitmap` is zero before and after.
static inline void sc_sort_touched(const sc_index *restrict touched, int64_t count, uint64_t *restrict bitmap, int64_t extent,
                                   sc_index *restrict crd, int64_t start) {
  if (count <= 16) return sc_sort_by_rank(touched, count, 16, crd + start);
  if (count <= SC_MOST_RANKED) return sc_sort_by_rank(touched, count, SC_MOST_RANKED, crd + start);
  uint64_t *summary = bitmap + (extent / 4096 + 1) * 64, low = extent, high = 0;
  for (int64_t n = 0; n < count; n++) {
    uint64_t j = touched[n];
    bitmap[j / 64] |= 1ull << j % 64, summary[j / 4096] |= 1ull << j / 64 % 64;
    low = j < low ? j : low, high = j > high ? j : high;
  }
  for (uint64_t top = low / 4096; top <= high / 4096; summary[top++] = 0)
    for (uint64_t words = summary[top]; words; words &= words - 1) {
      uint64_t word = top * 64 + __builtin_ctzll(words);
      for (uint64_t bits = bitmap[word]; bits; bits &= bits - 1) crd[start++] = word * 64 + __builtin_ctzll(bits);
      bitmap[word] = 0;
    }
}
