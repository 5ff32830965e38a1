// Putting the touched coordinates of a row workspace in order.
// `seen` has a bool for each coordinate, and `groups` one for each 64 of those. A row either lists its
// coordinates as they come, or only marks both arrays, which is faster for each term and slower for each row.

// The length of `seen` for so many coordinates, and of `groups` for so long a `seen`.
static inline int64_t sc_mark_room(int64_t count) { return count / 64 * 64 + 64; }

// Whether marking is faster, if the recent rows had `usual` entries. They then pay for scanning all groups.
SC_INLINE bool sc_marks_pay(int64_t usual, int64_t extent) { return usual > 12 + extent / 2048; }

// One bit for each of 64 bools.
SC_INLINE uint64_t sc_bits(const bool *marks) {
  uint64_t bits = 0;
#ifdef __AVX2__
  typedef char bytes __attribute__((vector_size(32), aligned(1)));
  for (int n = 0; n < 64; n += 32) bits |= (uint64_t)(uint32_t)__builtin_ia32_pmovmskb256((bytes)(*(const bytes *)(marks + n) > 0)) << n;
#else
  for (int n = 0; n < 64; n += 8) {
    uint64_t eight;
    __builtin_memcpy(&eight, marks + n, sizeof eight);
    if (__BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__) eight = __builtin_bswap64(eight);
    bits |= eight * 0x0102040810204080 >> 56 << n;
  }
#endif
  return bits;
}

// Writes the coordinates that are seen to `sorted`, and clears their groups. All lie from `low` to `high`.
static int64_t sc_scan_marks(const bool *restrict seen, bool *restrict groups, int64_t low, int64_t high, sc_index *restrict sorted) {
  int64_t count = 0;
  for (int64_t first = low / 4096 * 64; first <= high / 64; first += 64) {
    uint64_t marked = sc_bits(groups + first);
    __builtin_memset(groups + first, 0, 64);
    for (; marked; marked &= marked - 1) {
      const int64_t base = 64 * (first + __builtin_ctzll(marked));
      for (uint64_t bits = sc_bits(seen + base); bits; bits &= bits - 1) sorted[count++] = base + __builtin_ctzll(bits);
    }
  }
  return count;
}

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

// Writes the distinct coordinates in `touched`, which has room for SC_MOST_RANKED, to crd[start:] in order.
static void sc_sort_touched(const sc_index *restrict touched, int64_t count, bool in_order, const bool *seen, bool *groups,
                            sc_index *restrict crd, int64_t start) {
  if (!count) return;
  if (in_order) return (void)__builtin_memcpy(crd + start, touched, count * sizeof *crd);
  if (count <= 16) return sc_sort_by_rank(touched, count, 16, crd + start);
  if (count <= SC_MOST_RANKED) return sc_sort_by_rank(touched, count, SC_MOST_RANKED, crd + start);
  sc_index low = touched[0], high = low;
  for (int64_t n = 0; n < count; n++) {
    groups[(uint64_t)touched[n] / 64] = true;
    low = touched[n] < low ? touched[n] : low, high = touched[n] > high ? touched[n] : high;
  }
  sc_scan_marks(seen, groups, low, high, crd + start);
}
