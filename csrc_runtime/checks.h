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

// `length` is how many coordinates exist.
static void sc_vet_positions_INTEGER(sc_context *context, const INTEGER_t *pos, int64_t parents, int64_t length) {
  if (!sc_ok(context)) return;
  INTEGER_t falls = pos[0] != 0 || pos[parents] > length;
  for (int64_t row = 0; row < parents; row++) falls |= pos[row + 1] < pos[row];
  if (falls) sc_fail(context, SC_CORRUPT);
}

// 1 for a coordinate that is out of range, and 2 for a segment that does not ascend though it has to.
static int sc_faults_INTEGER(const INTEGER_t *pos, const INTEGER_t *crd, int64_t first, int64_t last, int64_t extent, bool ordered) {
  return sc_outside_INTEGER(crd, pos[first], pos[last], extent) | 2 * (ordered && sc_unsorted_INTEGER(pos, crd, first, last));
}

// A nonzero `unsorted` is the status for segments that do not ascend.
static void sc_vet_segments_INTEGER(sc_context *context, const INTEGER_t *pos, const INTEGER_t *crd, int64_t parents,
                                    int64_t extent, int unsorted, int64_t threads) {
  if (!sc_ok(context)) return;
  int64_t team = sc_team(threads, pos[parents] / 4 + parents, 1);
  int faults = team == 1 ? sc_faults_INTEGER(pos, crd, 0, parents, extent, unsorted) : 0;
  if (team > 1) {
    SC_OMP(parallel for schedule(static) num_threads(team) reduction(| : faults))
    for (int64_t part = 0; part < team; part++) {
      int64_t first = sc_search_INTEGER(pos, 0, parents, sc_share(pos[parents], part, team));
      int64_t last = sc_search_INTEGER(pos, 0, parents, sc_share(pos[parents], part + 1, team));
      faults |= sc_faults_INTEGER(pos, crd, first, last, extent, unsorted);
    }
  }
  if (faults) sc_fail(context, faults & 1 ? SC_CORRUPT : unsorted);
}

static void sc_vet_coordinates_INTEGER(sc_context *context, const INTEGER_t *crd, int64_t count, int64_t length, int64_t extent) {
  if (sc_ok(context) && (count > length || sc_outside_INTEGER(crd, 0, count, extent))) sc_fail(context, SC_CORRUPT);
}

#define sc_is_outside(coordinate, extent) sc_unlikely((uint64_t)(coordinate) >= (uint64_t)(extent))
