// Putting the touched coordinates of a row workspace in order.
// A row either lists its coordinates as they come, with a bool in `seen` for each, or only sets their bits in
// `marks`, which is faster for each term and slower for each row.

#define SC_MARKS_AT_ONCE 4096 // coordinates whose marks are tested together

// The length of `marks` for so many coordinates.
static inline int64_t sc_mark_room(int64_t extent) { return (extent / SC_MARKS_AT_ONCE + 1) * (SC_MARKS_AT_ONCE / 32); }

// Whether marking is faster, if the recent rows had `usual` entries. They then pay for scanning all marks.
SC_INLINE bool sc_marks_pay(int64_t usual, int64_t extent) { return usual > 10 + extent / 2048; }

// The words are short, since updates of one word wait for each other.
SC_INLINE void sc_set_mark(uint32_t *marks, int64_t coordinate) { marks[coordinate >> 5] |= 1u << (coordinate & 31); }

SC_INLINE bool sc_has_mark(const uint32_t *marks, int64_t coordinate) { return marks[coordinate >> 5] >> (coordinate & 31) & 1; }

// One bit for each of 64 pairs of words, set if the pair has a mark.
SC_INLINE uint64_t sc_marked_pairs(const uint32_t *marks) {
  uint64_t empty = 0;
#ifdef __AVX2__
  typedef int64_t pairs __attribute__((vector_size(32), aligned(4)));
  typedef double signs __attribute__((vector_size(32)));
  SC_UNROLL(16)
  for (int n = 0; n < 64; n += 4) empty |= (uint64_t)__builtin_ia32_movmskpd256((signs)(*(const pairs *)(marks + 2 * n) == 0)) << n;
#else
  for (int n = 0; n < 64; n++) empty |= (uint64_t)!(marks[2 * n] | marks[2 * n + 1]) << n;
#endif
  return ~empty;
}

// The place of the lowest set bit, or any number if there is none.
SC_INLINE int64_t sc_lowest_bit(uint64_t bits) {
#if defined(__BMI__) && defined(__x86_64__)
  return __builtin_ia32_tzcnt_u64(bits);
#else
  return __builtin_ctzll(bits | 1ull << 63);
#endif
}

#define SC_LISTED_AT_ONCE 3

// Lists the places of the set `bits`, counted from `base`, and returns how many there are. It may write
// SC_LISTED_AT_ONCE more, since a loop that mostly runs once is seldom mispredicted.
SC_INLINE int64_t sc_list_bits(uint64_t bits, int64_t base, sc_index *restrict list) {
  const int64_t count = __builtin_popcountll(bits);
  const sc_index *end = list + count;
  do {
    SC_UNROLL(SC_LISTED_AT_ONCE)
    for (int n = 0; n < SC_LISTED_AT_ONCE; n++, bits &= bits - 1) *list++ = base + sc_lowest_bit(bits);
  } while (list < end);
  return count;
}

#define SC_LISTED_PAIRS 1024 // that are found before their bits are listed

// Writes the marked coordinates to `sorted`, and clears the marks. All lie from `low` to `high`.
static int64_t sc_scan_marks(uint32_t *restrict marks, int64_t low, int64_t high, sc_index *restrict sorted) {
  int64_t count = 0;
  for (int64_t pair = low / SC_MARKS_AT_ONCE * 64; pair <= high / 64;) {
    sc_index marked[SC_LISTED_PAIRS + 64 + SC_LISTED_AT_ONCE];
    int64_t found = 0;
    for (; pair <= high / 64 && found < SC_LISTED_PAIRS; pair += 64) {
      const uint64_t pairs = sc_marked_pairs(marks + 2 * pair);
      if (pairs) found += sc_list_bits(pairs, pair, marked + found);
    }
    for (int64_t n = 0; n < found; n++) {
      uint32_t *words = marks + 2 * (int64_t)marked[n];
      const uint64_t bits = words[0] | (uint64_t)words[1] << 32;
      words[0] = words[1] = 0;
      count += sc_list_bits(bits, 64 * (int64_t)marked[n], sorted + count);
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
SC_INLINE sc_index *sc_sort_long_list(sc_index *list, sc_index *spare, int64_t count, uint32_t *marks) {
  sc_index low = list[0], high = low;
  for (int64_t n = 0; n < count; n++) low = list[n] < low ? list[n] : low, high = list[n] > high ? list[n] : high;
  if ((high - low) / 2048 > 100 + count) return sc_sort_by_bytes(list, spare, count, low, high);
  for (int64_t n = 0; n < count; n++) sc_set_mark(marks, list[n]);
  sc_scan_marks(marks, low, high, list);
  return list;
}

// Returns the distinct coordinates in `touched` in order, there or in crd[start:]. They are then no longer `seen`.
// `touched` has room for SC_MOST_RANKED more.
static sc_index *sc_sort_touched(sc_index *touched, int64_t count, bool *seen, uint32_t *marks, sc_index *crd, int64_t start) {
  for (int64_t n = 0; n < count; n++) seen[touched[n]] = false;
  if (count <= 1) return touched;
  if (count > SC_MOST_RANKED) return sc_sort_long_list(touched, crd + start, count, marks);
  if (count <= 8) sc_sort_by_rank(touched, count, 8, crd + start);
  else if (count <= 16) sc_sort_by_rank(touched, count, 16, crd + start);
  else sc_sort_by_rank(touched, count, SC_MOST_RANKED, crd + start);
  return crd + start;
}
