// Vetting index arrays that the caller may have corrupted. The loops are branch-free, so they vectorise.

// Whether any of crd[start:end] lies outside [0, extent).
static inline bool sc_outside_INTEGER(const INTEGER_t *crd, int64_t start, int64_t end, int64_t extent) {
  uINTEGER_t highest = 0, ceiling = (uINTEGER_t)-1 / 2;
  for (int64_t p = start; p < end; p++) highest = (uINTEGER_t)crd[p] > highest ? (uINTEGER_t)crd[p] : highest;
  return start < end && (highest > ceiling || (int64_t)highest >= extent);
}

// Whether a segment of pos[first:last] fails to ascend. Descents between two segments do not count.
static inline bool sc_unsorted_INTEGER(const INTEGER_t *pos, const INTEGER_t *crd, int64_t first, int64_t last) {
  int64_t start = pos[first], end = pos[last];
  uINTEGER_t descents = 0;
  for (int64_t p = start + 1; p < end; p++) descents += crd[p] <= crd[p - 1];
  for (int64_t row = first; descents && row < last; row++) {
    bool opens = (pos[row] > start) & (pos[row] < pos[row + 1]);
    int64_t p = opens ? pos[row] : start + 1;
    descents -= opens & (crd[p] <= crd[p - 1]);
  }
  return descents != 0;
}

// `length` is how many coordinates exist. A nonzero `unsorted` is the status for segments that do not ascend.
static void sc_vet_compressed_INTEGER(sc_context *context, const INTEGER_t *pos, const INTEGER_t *crd, int64_t parents,
                                      int64_t length, int64_t extent, int unsorted, int64_t threads) {
  if (!sc_ok(context)) return;
  INTEGER_t falls = pos[0] != 0 || pos[parents] > length;
  for (int64_t row = 0; row < parents; row++) falls |= pos[row + 1] < pos[row];
  int64_t team = falls ? 0 : sc_team(threads, pos[parents] / 8, 1);
  int faults = falls ? 1 : 0;
  if (team == 1) {
    faults = sc_outside_INTEGER(crd, 0, pos[parents], extent) | 2 * (unsorted && sc_unsorted_INTEGER(pos, crd, 0, parents));
  } else if (team > 1) {
    SC_OMP(parallel for schedule(static) num_threads(team) reduction(| : faults))
    for (int64_t part = 0; part < team; part++) {
      int64_t first = sc_search_INTEGER(pos, 0, parents, sc_share(pos[parents], part, team));
      int64_t last = sc_search_INTEGER(pos, 0, parents, sc_share(pos[parents], part + 1, team));
      faults |= sc_outside_INTEGER(crd, pos[first], pos[last], extent) | 2 * (unsorted && sc_unsorted_INTEGER(pos, crd, first, last));
    }
  }
  if (faults) sc_fail(context, faults & 1 ? SC_CORRUPT : unsorted);
}

// The order of a singleton level is checked together with the levels above it.
static void sc_vet_singleton_INTEGER(sc_context *context, const INTEGER_t *crd, int64_t parents, int64_t length,
                                     int64_t extent, int unsorted, int64_t threads) {
  (void)unsorted, (void)threads;
  if (sc_ok(context) && (parents > length || sc_outside_INTEGER(crd, 0, parents, extent))) sc_fail(context, SC_CORRUPT);
}
