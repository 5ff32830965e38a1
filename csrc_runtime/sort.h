// Putting collected entries, and the touched coordinates of a workspace, in order.

// Whether entry `a` comes strictly before entry `b`, by the levels from `level` on.
SC_INLINE bool sc_precedes(const sc_assembly *assembly, int64_t level, int64_t a, int64_t b) {
  sc_index *const *crd = assembly->part[0].crd;
  while (level < assembly->levels - 1 && crd[level][a] == crd[level][b]) level++;
  return crd[level][a] < crd[level][b];
}

// A stable radix sort of the entry numbers in `order`, most significant digit first.
// A digit has about as many values as there are entries, so memory never follows an extent.
static void sc_sort_range(sc_context *context, const sc_assembly *assembly, int64_t level, sc_index *order, sc_index *spare, int64_t count) {
  int64_t sorted = 1;
  while (sorted < count && !sc_precedes(assembly, level, order[sorted], order[sorted - 1])) sorted++;
  if (sorted >= count) return;
  if (count <= 24) {
    for (int64_t n = sorted, at; n < count; n++) {
      sc_index entry = order[n];
      for (at = n; at > 0 && sc_precedes(assembly, level, entry, order[at - 1]); at--) order[at] = order[at - 1];
      order[at] = entry;
    }
    return;
  }
  const sc_index *crd = assembly->part[0].crd[level];
  int64_t low = crd[order[0]], high = low, shift = 0;
  for (int64_t n = 1; n < count; n++) low = crd[order[n]] < low ? crd[order[n]] : low, high = crd[order[n]] > high ? crd[order[n]] : high;
  while ((high - low) >> shift > 2 * count) shift++;
  int64_t digits = ((high - low) >> shift) + 1;
  sc_index *end = (sc_index *)sc_zeroed(context, digits + 1, sizeof *end);
  if (!end) return;
  for (int64_t n = 0; n < count; n++) end[((crd[order[n]] - low) >> shift) + 1]++;
  for (int64_t digit = 0; digit < digits; digit++) end[digit + 1] += end[digit];
  for (int64_t n = 0; n < count; n++) spare[end[(crd[order[n]] - low) >> shift]++] = order[n];
  __builtin_memcpy(order, spare, count * sizeof *order);
  for (int64_t digit = 0, start = 0; level + !shift < assembly->levels && digit < digits; start = end[digit++])
    if (end[digit] - start > 1) sc_sort_range(context, assembly, level + !shift, order + start, spare, end[digit] - start);
  sc_free(context, end);
}

// Replace `*data` by its elements in `order`.
static void sc_permute(sc_context *context, void **data, const sc_index *order, int64_t count, int64_t size) {
  char *from = (char *)*data, *to = (char *)sc_resize(context, 0, count, size);
  if (!to) return;
  if (size == 4) for (int64_t n = 0; n < count; n++) __builtin_memcpy(to + 4 * n, from + 4 * (int64_t)order[n], 4);
  else if (size == 8) for (int64_t n = 0; n < count; n++) __builtin_memcpy(to + 8 * n, from + 8 * (int64_t)order[n], 8);
  else for (int64_t n = 0; n < count; n++) __builtin_memcpy(to + size * n, from + size * order[n], size);
  sc_free(context, from);
  *data = to;
}

static void sc_sort(sc_context *context, sc_assembly *assembly) {
  if (!sc_ok(context) || assembly->part[0].count < 2) return;
  sc_entries *entries = &assembly->part[0];
  int64_t count = entries->count;
  sc_index *order = (sc_index *)sc_resize(context, 0, 2 * count, sizeof *order);
  if (!order) return;
  for (int64_t n = 0; n < count; n++) order[n] = n;
  sc_sort_range(context, assembly, 0, order, order + count, count);
  for (int64_t level = 0; level < assembly->levels; level++) sc_permute(context, (void **)&entries->crd[level], order, count, sizeof(sc_index));
  sc_permute(context, &entries->values, order, count, assembly->value_size);
  entries->capacity = count;
  sc_free(context, order);
}

// Whether a sorted entry has the coordinates of the one before it.
static inline bool sc_repeats(const sc_assembly *assembly, int64_t p) { return !sc_precedes(assembly, 0, p - 1, p); }

// Of each run of equal coordinates, keep the last entry.
static void sc_keep_last(sc_assembly *assembly) {
  sc_entries *entries = &assembly->part[0];
  int64_t kept = 0, size = assembly->value_size;
  for (int64_t p = 0; p < entries->count; p++) {
    if (p + 1 < entries->count && sc_repeats(assembly, p + 1)) continue;
    for (int64_t level = 0; level < assembly->levels; level++) entries->crd[level][kept] = entries->crd[level][p];
    if (kept < p) __builtin_memcpy((char *)entries->values + kept * size, (char *)entries->values + p * size, size);
    kept++;
  }
  entries->count = kept;
}

// One bit for each coordinate, and after those one bit for each of their words.
static inline int64_t sc_bitmap_words(int64_t extent) { return (extent / 4096 + 1) * 65; }

// Each coordinate's rank is counted without a branch, in `most` lanes of which `count` matter.
SC_INLINE void sc_sort_by_rank(const sc_index *restrict touched, int64_t count, int most, sc_index *restrict sorted) {
  typedef sc_index lanes __attribute__((vector_size(32), aligned(sizeof(sc_index))));
  const int width = 32 / sizeof(sc_index);
  union { lanes vector[sizeof(sc_index)]; sc_index of[32]; } rank = {{{0}}};
  for (int64_t n = 0; n < count; n++)
    for (int v = 0; v < most / width; v++) rank.vector[v] -= touched[n] < *(const lanes *)&touched[v * width];
  for (int64_t n = 0; n < count; n++) sorted[rank.of[n]] = touched[n];
}

// Write the distinct coordinates in `touched` to crd[start:] in order. `touched` has room for at least
// 32, and `bitmap` is zero before and after.
static inline void sc_sort_touched(const sc_index *restrict touched, int64_t count, uint64_t *restrict bitmap, int64_t extent,
                                   sc_index *restrict crd, int64_t start) {
  if (count <= 16) return sc_sort_by_rank(touched, count, 16, crd + start);
  if (count <= 32) return sc_sort_by_rank(touched, count, 32, crd + start);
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
