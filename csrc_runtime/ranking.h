// Keeping the largest entries of a row. They are sifted 64 at a time, as a branch on each could not be predicted.

// NaN is the largest value.
SC_INLINE bool sc_outranks_SCALAR(SCALAR_t a, SCALAR_t b) { return !(a <= b) & !sc_isnan_SCALAR(b); }

// A bit for each of up to 64 values that lies on this `side` of `pivot`: 1 for above, and -1 for below. Reads 64.
SC_INLINE uint64_t sc_sift_SCALAR(const SCALAR_t *values, int64_t size, SCALAR_t pivot, int side) {
  bool marks[64];
  for (int n = 0; n < 64; n++) marks[n] = side > 0 ? sc_outranks_SCALAR(values[n], pivot) : sc_outranks_SCALAR(pivot, values[n]);
  return sc_bits(marks) & sc_first_bits(size);
}

// The largest of some random values, above which about three times `rank` of them all are to be expected.
SC_INLINE SCALAR_t sc_pivot_SCALAR(const SCALAR_t *values, int64_t size, int64_t rank, uint64_t *seed) {
  SCALAR_t pivot = 0;
  for (int64_t covered = 0; !covered || covered < size - 3 * rank; covered += 3 * rank) {
    *seed = *seed * 6364136223846793005u + 1;
    const SCALAR_t value = values[(*seed >> 32) * (uint32_t)size >> 32];
    pivot = !covered || value > pivot ? value : pivot;
  }
  return pivot;
}

// The value that has the given `rank`, counted from 1 for the largest. `ties` is how many of its equals rank no lower.
SC_INLINE SCALAR_t sc_select_SCALAR(const SCALAR_t *values, int64_t size, int64_t rank, SCALAR_t *spare, int64_t *ties) {
  for (uint64_t seed = size;; values = spare) {
    const SCALAR_t pivot = sc_pivot_SCALAR(values, size, rank, &seed);
    int64_t above = 0, below = 0, left = 0;
    for (int64_t n = 0; n < size; n++) above += sc_outranks_SCALAR(values[n], pivot), below += sc_outranks_SCALAR(pivot, values[n]);
    if (above < rank && rank <= size - below) return *ties = rank - above, pivot;
    for (int64_t first = 0; first < size; first += 64) {
      uint64_t bits = rank <= above ? sc_sift_SCALAR(values + first, size - first, pivot, 1) : sc_sift_SCALAR(values + first, size - first, pivot, -1);
      for (; bits; bits &= bits - 1) spare[left++] = values[first + __builtin_ctzll(bits)];
    }
    rank -= rank <= above ? 0 : size - below, size = left;
  }
}

#define SC_RANKING_ROOM 64 // values that are read beyond the last

// The functions below take entries from `start` to `end`. Beyond those, `values` has room for as many again.
SC_INLINE SCALAR_t sc_least_kept_SCALAR(SCALAR_t *values, int64_t start, int64_t end, int64_t most, int64_t *ties) {
  if (sizeof *values == 1) __builtin_memset(values + end, 0, end - start + SC_RANKING_ROOM); // not every byte is a bool
  return sc_select_SCALAR(values + start, end - start, most, values + end, ties);
}

// Puts the entries that may be among the `most` largest back into a workspace, and returns how many those are.
static int64_t sc_shortlist_SCALAR(SCALAR_t *values, int64_t start, int64_t end, int64_t most, sc_index *restrict touched, SCALAR_t *restrict row) {
  if (most <= 0) return 0;
  int64_t ties, kept = 0, size = end - start;
  const SCALAR_t least = most < size ? sc_least_kept_SCALAR(values, start, end, most, &ties) : 0;
  for (int64_t first = 0; first < size; first += 64) {
    uint64_t bits = sc_first_bits(size - first) & ~(most < size ? sc_sift_SCALAR(values + start + first, 64, least, -1) : 0);
    for (; bits; bits &= bits - 1) {
      const int64_t n = first + __builtin_ctzll(bits), column = touched[kept++] = touched[n];
      row[column] = values[start + n];
    }
  }
  return kept;
}

// Keeps the `most` largest entries in their order, and returns their new end. Absent `zeros` push negative ones out.
static int64_t sc_keep_largest_SCALAR(sc_index *restrict crd, SCALAR_t *values, int64_t start, int64_t end, int64_t most, int64_t zeros) {
  if (zeros) {
    int64_t ahead = 0;
    for (int64_t p = start; p < end; p++) ahead += !sc_outranks_SCALAR(0, values[p]);
    if (ahead < most) most = most - zeros > ahead ? most - zeros : ahead;
  }
  if (most <= 0 || most >= end - start) return most <= 0 ? start : end;
  int64_t ties, kept = start;
  const SCALAR_t least = sc_least_kept_SCALAR(values, start, end, most, &ties);
  for (int64_t first = start; kept < start + most; first += 64) {
    uint64_t bits = ~sc_sift_SCALAR(values + first, 64, least, -1);
    for (; bits && kept < start + most; bits &= bits - 1) {
      const int64_t p = first + __builtin_ctzll(bits);
      if (sc_outranks_SCALAR(values[p], least) || ties-- > 0) crd[kept] = crd[p], values[kept++] = values[p];
    }
  }
  return kept;
}

// Puts the numbers of the keys in their place, in the keys' rising order; equal ones keep theirs. `scratch` holds four times as many.
static void sc_argsort(int64_t *restrict keys, int64_t count, uint64_t *restrict scratch) {
  enum { BITS = 11, MASK = (1 << BITS) - 1 };
  uint64_t *from = scratch, *to = scratch + 2 * count, differing = 0; // pairs of a key and its number
  for (int64_t n = 0; n < count; n++) from[2 * n] = keys[n] ^ 1ull << 63, from[2 * n + 1] = n, differing |= keys[n] ^ keys[0];
  for (int shift = 0; shift < 64; shift += BITS) {
    if (!(differing >> shift & MASK)) continue;
    int64_t next[MASK + 2] = {0};
    for (int64_t n = 0; n < count; n++) next[(from[2 * n] >> shift & MASK) + 1]++;
    for (int digit = 0; digit < MASK; digit++) next[digit + 1] += next[digit];
    for (int64_t n = 0; n < count; n++) __builtin_memcpy(&to[2 * next[from[2 * n] >> shift & MASK]++], &from[2 * n], 16);
    uint64_t *sorted = to;
    to = from, from = sorted;
  }
  for (int64_t n = 0; n < count; n++) keys[n] = from[2 * n + 1];
}
