// The passes of formats/sweeps.py, for a checked matrix in CSR or CSC. Kernels do not depend on them.
// Each does the share of one `seat` in a `team`.

// The first of `count` segments in the share of `seat`. The shares have about as many entries.
static inline int64_t sc_first_segment_INTEGER(const INTEGER_t *pos, int64_t count, int64_t seat, int64_t team) {
  return seat == 0 ? 0 : seat == team ? count : sc_search_INTEGER(pos, 0, count, sc_share(pos[count], seat, team));
}

// Floats move as integers of `width` bytes, so that one build serves both precisions.
static inline void sc_put_bits(void *array, int64_t p, int64_t width, int64_t bits) {
  if (width == 8) ((int64_t *)array)[p] = bits;
  else if (width == 4) ((int32_t *)array)[p] = (int32_t)bits;
  else ((uint16_t *)array)[p] = (uint16_t)bits;
}

static inline int64_t sc_get_bits(const void *values, int64_t p, int64_t width) {
  return width == 8 ? ((const int64_t *)values)[p] : ((const int32_t *)values)[p];
}

// The NaN that has every bit set marks a place without an entry, so a value that looks like it becomes the usual NaN.
static inline int64_t sc_unmarked_bits(const void *values, int64_t p, int64_t width) {
  const int64_t bits = sc_get_bits(values, p, width);
  return bits != -1 ? bits : width == 8 ? 0x7ff8000000000000 : 0x7fc00000;
}

// Each seat has a row of `counts`.
static void sc_minor_counts_INTEGER(int64_t seat, int64_t team, const INTEGER_t *crd, int64_t entries, int64_t extent, INTEGER_t *counts) {
  for (int64_t p = sc_share(entries, seat, team), end = sc_share(entries, seat + 1, team); p < end; p++) counts[seat * extent + crd[p]]++;
}

// `is_used` is indexed by an entry's coordinate less its segment's, plus `segments - 1`.
static void sc_used_diagonals_INTEGER(int64_t seat, int64_t team, const INTEGER_t *pos, const INTEGER_t *crd, int64_t segments, bool *is_used) {
  const int64_t last = sc_first_segment_INTEGER(pos, segments, seat + 1, team);
  for (int64_t major = sc_first_segment_INTEGER(pos, segments, seat, team); major < last; major++)
    for (int64_t p = pos[major], end = pos[major + 1]; p < end; p++) {
      bool *mark = &is_used[crd[p] + (segments - 1 - major)];
      // Stores would pass the few lines of a stencil's marks to and fro between the threads.
      if (!__atomic_load_n(mark, __ATOMIC_RELAXED)) __atomic_store_n(mark, true, __ATOMIC_RELAXED);
    }
}

// `starts` is indexed likewise.
static void sc_spread_INTEGER(int64_t seat, int64_t team, const INTEGER_t *pos, const INTEGER_t *crd, const void *values, int64_t width,
                              int64_t segments, bool are_rows, const int64_t *starts, void *out) {
  const int64_t last = sc_first_segment_INTEGER(pos, segments, seat + 1, team);
  for (int64_t major = sc_first_segment_INTEGER(pos, segments, seat, team); major < last; major++)
    for (int64_t p = pos[major], end = pos[major + 1]; p < end; p++)
      sc_put_bits(out, starts[crd[p] + (segments - 1 - major)] + (are_rows ? crd[p] : major), width, sc_unmarked_bits(values, p, width));
}

#define SC_TILE_STEPS 64 // that stay in the cache while one lane after another is written

// The steps of a slice take entries that follow each other.
static void sc_interleave_INTEGER(int64_t seat, int64_t team, const INTEGER_t *pos, const INTEGER_t *crd, const void *values, int64_t width,
                                  const int64_t *rows, int64_t slices, int64_t height, const INTEGER_t *step_pos,
                                  const INTEGER_t *step_crd, char *out, char *columns, int64_t column_width) {
  const int64_t stop = sc_first_segment_INTEGER(step_pos, slices, seat + 1, team);
  for (int64_t slice = sc_first_segment_INTEGER(step_pos, slices, seat, team); slice < stop; slice++)
    for (int64_t first = step_pos[slice], last = step_pos[slice + 1]; first < last; first += SC_TILE_STEPS) {
      const int64_t steps = last - first < SC_TILE_STEPS ? last - first : SC_TILE_STEPS;
      // Padding the whole tile also fetches it in order, which strided stores would not.
      __builtin_memset(out + first * height * width, -1, steps * height * width);
      __builtin_memset(columns + first * height * column_width, 0, steps * height * column_width);
      for (int64_t lane = 0; lane < height; lane++) {
        if (rows[slice * height + lane] < 0) continue;
        if (slice + 1 < stop && rows[(slice + 1) * height + lane] >= 0) { // rows of one length lie far apart
          const int64_t ahead = (int64_t)pos[rows[(slice + 1) * height + lane]] + step_crd[first];
          sc_prefetch(crd, ahead), sc_prefetch((const char *)values, ahead * width), sc_prefetch((const char *)values, ahead * width + 64);
        }
        const int64_t row = rows[slice * height + lane], start = (int64_t)pos[row] + step_crd[first];
        const int64_t end = start + steps < pos[row + 1] ? start + steps : pos[row + 1];
        for (int64_t p = start, slot = first * height + lane; p < end; p++, slot += height) {
          sc_put_bits(out, slot, width, sc_unmarked_bits(values, p, width));
          sc_put_bits(columns, slot, column_width, crd[p]);
        }
      }
    }
}

// Whether arrays that are not trusted hold `entries` coordinates that are in range, sorted and distinct. Each seat has an answer.
static void sc_is_canonical_INTEGER(int64_t seat, int64_t team, const INTEGER_t *pos, const INTEGER_t *crd, int64_t segments,
                                    int64_t entries, int64_t extent, bool *answers) {
  const int64_t first = sc_first_segment_INTEGER(pos, segments, seat, team), last = sc_first_segment_INTEGER(pos, segments, seat + 1, team);
  answers[seat] = pos[0] == 0 && pos[segments] == entries && !sc_faults_INTEGER(pos, crd, first, last, entries, extent);
}

// Flags in `sides` each pair of entries that mirror each other, with 1 below the diagonal and 2 above it.
// `counts` gets the number of the former in each segment. Images come in order, so each seat has a row of `cursors`.
static void sc_mirror_images_INTEGER(int64_t seat, int64_t team, const INTEGER_t *pos, const INTEGER_t *crd, const void *values, int64_t width,
                                     int64_t segments, INTEGER_t *cursors, int8_t *sides, INTEGER_t *counts) {
  const int64_t first = sc_first_segment_INTEGER(pos, segments, seat, team), last = sc_first_segment_INTEGER(pos, segments, seat + 1, team);
  INTEGER_t *next = __builtin_memmove(cursors + seat * segments, pos, last * sizeof *pos);
  for (int64_t major = first; major < last; major++) {
    INTEGER_t count = 0;
    for (int64_t p = pos[major], end = pos[major + 1]; p < end && crd[p] < major; p++) {
      const int64_t minor = crd[p], stop = pos[minor + 1], image = sc_seek_INTEGER(crd, next[minor], stop, major);
      const bool is_stored = image < stop && crd[image] == major;
      next[minor] = (INTEGER_t)(image + is_stored);
      if (is_stored && sc_get_bits(values, image, width) == sc_get_bits(values, p, width)) sides[p] = 1, sides[image] = 2, count++;
    }
    counts[major] = count;
  }
}

// Copies the entries that have `side` in `sides`. `kept` has the positions of their segments.
static void sc_selected_INTEGER(int64_t seat, int64_t team, const INTEGER_t *pos, const INTEGER_t *crd, const void *values, int64_t width,
                                int64_t segments, const int8_t *sides, int64_t side, const INTEGER_t *kept, INTEGER_t *kept_crd, void *out) {
  const int64_t first = sc_first_segment_INTEGER(pos, segments, seat, team), last = sc_first_segment_INTEGER(pos, segments, seat + 1, team);
  for (int64_t p = pos[first], end = pos[last], to = kept[first]; p < end; p++)
    if (sides[p] == side) kept_crd[to] = crd[p], sc_put_bits(out, to++, width, sc_get_bits(values, p, width));
}
