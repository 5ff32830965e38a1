// The passes of formats/sweeps.py, for a checked matrix in CSR or CSC. Kernels do not depend on them.

// Floats move as integers of `width` bytes, so that one build serves both precisions.
static inline void sc_put_bits(void *array, int64_t p, int64_t width, int64_t bits) {
  if (width == 8) ((int64_t *)array)[p] = bits;
  else if (width == 4) ((int32_t *)array)[p] = (int32_t)bits;
  else ((uint16_t *)array)[p] = (uint16_t)bits;
}

// The NaN that has every bit set marks a place without an entry, so a value that looks like it becomes the usual NaN.
static inline int64_t sc_unmarked_bits(const void *values, int64_t p, int64_t width) {
  int64_t bits = width == 8 ? ((const int64_t *)values)[p] : ((const int32_t *)values)[p];
  return bits != -1 ? bits : width == 8 ? 0x7ff8000000000000 : 0x7fc00000;
}

static void sc_minor_counts_INTEGER(const INTEGER_t *crd, int64_t entries, INTEGER_t *counts) {
  for (int64_t p = 0; p < entries; p++) counts[crd[p]]++;
}

// `is_used` is indexed by an entry's coordinate less its segment's, plus `segments - 1`.
static void sc_used_diagonals_INTEGER(const INTEGER_t *pos, const INTEGER_t *crd, int64_t segments, bool *is_used) {
  for (int64_t major = 0; major < segments; major++)
    for (int64_t p = pos[major], end = pos[major + 1]; p < end; p++) is_used[crd[p] + (segments - 1 - major)] = true;
}

// `starts` is indexed likewise.
static void sc_spread_INTEGER(const INTEGER_t *pos, const INTEGER_t *crd, const void *values, int64_t width, int64_t segments,
                              bool are_rows, const int64_t *starts, void *out) {
  for (int64_t major = 0; major < segments; major++)
    for (int64_t p = pos[major], end = pos[major + 1]; p < end; p++)
      sc_put_bits(out, starts[crd[p] + (segments - 1 - major)] + (are_rows ? crd[p] : major), width, sc_unmarked_bits(values, p, width));
}

#define SC_TILE_STEPS 64 // that stay in the cache while one lane after another is written

// The steps of a slice take entries that follow each other.
static void sc_interleave_INTEGER(const INTEGER_t *pos, const INTEGER_t *crd, const void *values, int64_t width, const int64_t *rows,
                                  int64_t slices, int64_t height, const INTEGER_t *step_pos, const INTEGER_t *step_crd, char *out,
                                  char *columns, int64_t column_width) {
  for (int64_t slice = 0; slice < slices; slice++)
    for (int64_t first = step_pos[slice], last = step_pos[slice + 1]; first < last; first += SC_TILE_STEPS) {
      const int64_t steps = last - first < SC_TILE_STEPS ? last - first : SC_TILE_STEPS;
      // Padding the whole tile also fetches it in order, which strided stores would not.
      __builtin_memset(out + first * height * width, -1, steps * height * width);
      __builtin_memset(columns + first * height * column_width, 0, steps * height * column_width);
      for (int64_t lane = 0; lane < height && rows[slice * height + lane] >= 0; lane++) {
        const int64_t row = rows[slice * height + lane], start = (int64_t)pos[row] + step_crd[first];
        const int64_t end = start + steps < pos[row + 1] ? start + steps : pos[row + 1];
        for (int64_t p = start, slot = first * height + lane; p < end; p++, slot += height) {
          sc_put_bits(out, slot, width, sc_unmarked_bits(values, p, width));
          sc_put_bits(columns, slot, column_width, crd[p]);
        }
      }
    }
}

// Whether arrays that are not trusted hold `entries` coordinates that are in range, sorted and distinct.
static void sc_is_canonical_INTEGER(const INTEGER_t *pos, const INTEGER_t *crd, int64_t segments, int64_t entries, int64_t extent, bool *is) {
  *is = pos[0] == 0 && pos[segments] == entries && !sc_faults_INTEGER(pos, crd, 0, segments, entries, extent);
}
