// Validating index arrays that the caller may have corrupted. The loops are branch-free, so they vectorise.

#define sc_outside(coordinate, extent) __builtin_expect((uint64_t)(coordinate) >= (uint64_t)(extent), 0)

// Whether the positions of `parents` segments fail to rise from 0 to at most `length`.
static inline bool sc_bad_positions_INTEGER(const INTEGER_t *pos, int64_t parents, int64_t length) {
  INTEGER_t falls = pos[0] != 0 || pos[parents] > length;
  for (int64_t n = 0; n < parents; n++) falls |= pos[n + 1] < pos[n];
  return falls;
}

// Whether any of crd[start:end] lies outside [0, extent).
static inline bool sc_any_outside_INTEGER(const INTEGER_t *crd, int64_t start, int64_t end, int64_t extent) {
  uINTEGER_t highest = 0, ceiling = (uINTEGER_t)-1 / 2;
  for (int64_t p = start; p < end; p++) highest = (uINTEGER_t)crd[p] > highest ? (uINTEGER_t)crd[p] : highest;
  return start < end && (highest > ceiling || (int64_t)highest >= extent);
}

// Whether a segment of pos[first:last] fails to ascend, given all the descents. Those between two segments do not count.
static inline bool sc_unsorted_INTEGER(const INTEGER_t *pos, const INTEGER_t *crd, int64_t first, int64_t last, int64_t descents) {
  while (first < last && pos[first + 1] == pos[first]) first++;
  while (first < last && pos[last - 1] == pos[last]) last--;
  uINTEGER_t between = 0;
  for (int64_t row = first + 1; row < last; row++)
    between += (pos[row] < pos[row + 1]) & (crd[pos[row]] <= crd[(int64_t)pos[row] - 1]);
  return (int64_t)between != descents;
}

// 1 if the segments from `first` to `last` are corrupt, and 2 if they do not ascend.

static int sc_faults_INTEGER(const INTEGER_t *pos, const INTEGER_t *crd, int64_t first, int64_t last, int64_t length, int64_t extent) {
  INTEGER_t falls = pos[first] < 0 || pos[last] > length || first > last;
  for (int64_t row = first; row < last; row++) falls |= pos[row + 1] < pos[row];
  if (falls || pos[first] == pos[last]) return falls;
  uINTEGER_t highest = crd[pos[first]], descents = 0;
  for (int64_t p = pos[first] + 1, end = pos[last]; p < end; p++) {
    highest = (uINTEGER_t)crd[p] > highest ? (uINTEGER_t)crd[p] : highest;
    descents += crd[p] <= crd[p - 1];
  }
  if (highest > (uINTEGER_t)-1 / 2 || (int64_t)highest >= extent) return 1;
  return 2 * sc_unsorted_INTEGER(pos, crd, first, last, descents);
}

#define SC_FIRST_SEGMENTS 32 // that are looked at ahead, since an operand that is unsorted mostly shows it at once

static void sc_validate_coordinates_INTEGER(sc_context *context, const INTEGER_t *crd, int64_t count, int64_t length, int64_t extent, int64_t threads) {
  if (!sc_ok(context)) return;
  if (count > length) return sc_fail(context, SC_CORRUPT);
  const int64_t team = sc_team(threads, count / 8, 1);
#pragma omp parallel for schedule(static) num_threads(team) if (team > 1)
  for (int64_t part = 0; part < team; part++)
    if (sc_any_outside_INTEGER(crd, sc_share(count, part, team), sc_share(count, part + 1, team), extent)) sc_fail(context, SC_CORRUPT);
}

// `length` is how many coordinates exist. A nonzero `unsorted` is the status for segments that do not ascend.
static void sc_validate_segments_INTEGER(sc_context *context, const INTEGER_t *pos, const INTEGER_t *crd, int64_t parents,
                                    int64_t length, int64_t extent, int unsorted, int64_t threads) {
  if (!sc_ok(context)) return;
  if (!unsorted && sc_bad_positions_INTEGER(pos, parents, length)) return sc_fail(context, SC_CORRUPT);
  if (!unsorted) return sc_validate_coordinates_INTEGER(context, crd, pos[parents], length, extent, threads);
  int64_t team = sc_team(threads, (length + parents) / 3, 1);
  int faults = pos[0] != 0;
  if (parents > 8 * SC_FIRST_SEGMENTS) faults |= sc_faults_INTEGER(pos, crd, 0, SC_FIRST_SEGMENTS, length, extent);
  if (faults) team = 0;
  if (team == 1) faults |= sc_faults_INTEGER(pos, crd, 0, parents, length, extent);
  if (team > 1) {
#pragma omp parallel for schedule(static) num_threads(team) reduction(| : faults)
    for (int64_t part = 0; part < team; part++) {
      int64_t first = part ? sc_search_INTEGER(pos, 0, parents, sc_share(length, part, team)) : 0;
      int64_t last = part + 1 < team ? sc_search_INTEGER(pos, 0, parents, sc_share(length, part + 1, team)) : parents;
      faults |= sc_faults_INTEGER(pos, crd, first, last, length, extent);
    }
  }
  if (faults) sc_fail(context, faults & 1 ? SC_CORRUPT : unsorted);
}


