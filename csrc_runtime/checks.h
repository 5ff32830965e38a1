// Validating index arrays that the caller may have corrupted. The loops are branch-free, so they vectorise.

#define sc_outside(coordinate, extent) __builtin_expect((uint64_t)(coordinate) >= (uint64_t)(extent), 0)

// Whether any of the lanes is outside, with one branch for all.
SC_INLINE bool sc_outside_VECTOR(VECTOR_t coordinates, int64_t extent) {
  const ELEMENT_t highest = (uELEMENT_t)-1 / 2, last = extent > highest ? highest : (ELEMENT_t)(extent - 1);
  return sc_unlikely(sc_any_negative_VECTOR(coordinates | (VECTOR_t)(coordinates > last)));
}

// Whether any of crd[start:end] lies outside [0, extent).
static inline bool sc_any_outside_INTEGER(const INTEGER_t *crd, int64_t start, int64_t end, int64_t extent) {
  uINTEGER_t highest = 0, ceiling = (uINTEGER_t)-1 / 2;
  for (int64_t p = start; p < end; p++) highest = (uINTEGER_t)crd[p] > highest ? (uINTEGER_t)crd[p] : highest;
  return start < end && (highest > ceiling || (int64_t)highest >= extent);
}

#define SC_STRETCH 4096 // coordinates

// 1 if the segments from `first` to `last` are corrupt, and 2 if they do not ascend; whichever shows first.
// All descents in a stretch are flagged, and then those at the start of a segment are excused.
static int sc_faults_INTEGER(const INTEGER_t *pos, const INTEGER_t *crd, int64_t first, int64_t last, int64_t length, int64_t extent) {
  INTEGER_t falls = pos[first] < 0 || pos[last] > length || first > last;
  for (int64_t row = first; row < last; row++) falls |= pos[row + 1] < pos[row];
  if (falls || pos[first] == pos[last]) return falls;
  uINTEGER_t highest = crd[pos[first]];
  uint8_t descends[SC_STRETCH], any = 0;
  int64_t row = first, start = (int64_t)pos[first] + 1;
  while (pos[row] < start) row++;
  for (; start < pos[last] && !any; start += SC_STRETCH) {
    const int64_t end = start + SC_STRETCH < pos[last] ? start + SC_STRETCH : pos[last];
    for (int64_t p = start; p < end; p++) {
      highest = (uINTEGER_t)crd[p] > highest ? (uINTEGER_t)crd[p] : highest;
      descends[p - start] = crd[p] <= crd[p - 1];
    }
    for (; row + 8 < last && pos[row + 7] < end; row += 8)
      SC_UNROLL(8) for (int next = 0; next < 8; next++) descends[pos[row + next] - start] = 0;
    for (; pos[row] < end; row++) descends[pos[row] - start] = 0;
    for (int64_t p = 0; p < end - start; p++) any |= descends[p];
  }
  return highest > (uINTEGER_t)-1 / 2 || (int64_t)highest >= extent ? 1 : 2 * any;
}

typedef struct {
  const void *pos, *crd;
  int64_t parents, length, extent, team;
  int faults; // as sc_faults gives them
} sc_validation;

static void sc_check_coordinates_INTEGER(void *closure, int64_t seat) {
  sc_validation *job = (sc_validation *)closure;
  const int64_t start = sc_share(job->length, seat, job->team), end = sc_share(job->length, seat + 1, job->team);
  if (sc_any_outside_INTEGER((const INTEGER_t *)job->crd, start, end, job->extent)) __atomic_or_fetch(&job->faults, 1, __ATOMIC_RELAXED);
}

static void sc_check_segments_INTEGER(void *closure, int64_t seat) {
  sc_validation *job = (sc_validation *)closure;
  const INTEGER_t *pos = (const INTEGER_t *)job->pos;
  const int64_t parents = job->parents, length = job->length, team = job->team;
  const int64_t first = seat ? sc_search_INTEGER(pos, 0, parents, sc_share(length, seat, team)) : 0;
  const int64_t last = seat + 1 < team ? sc_search_INTEGER(pos, 0, parents, sc_share(length, seat + 1, team)) : parents;
  const int faults = sc_faults_INTEGER(pos, (const INTEGER_t *)job->crd, first, last, length, job->extent);
  if (faults) __atomic_or_fetch(&job->faults, faults, __ATOMIC_RELAXED);
}

static void sc_validate_coordinates_INTEGER(sc_context *context, const INTEGER_t *crd, int64_t count, int64_t length, int64_t extent, int64_t threads) {
  if (!sc_ok(context)) return;
  if (count > length) return sc_fail(context, SC_CORRUPT);
  sc_validation job = {0, crd, 0, count, extent, sc_team(threads, count / 8), 0};
  sc_run_team(sc_check_coordinates_INTEGER, &job, job.team);
  if (job.faults) sc_fail(context, SC_CORRUPT);
}

// `length` is how many coordinates exist. A nonzero `unsorted` is the status for segments that do not ascend.
static void sc_validate_segments_INTEGER(sc_context *context, const INTEGER_t *pos, const INTEGER_t *crd, int64_t parents,
                                    int64_t length, int64_t extent, int unsorted, int64_t threads) {
  if (!sc_ok(context)) return;
  if (!unsorted && sc_bad_positions_INTEGER(pos, parents, length)) return sc_fail(context, SC_CORRUPT);
  if (!unsorted) return sc_validate_coordinates_INTEGER(context, crd, pos[parents], length, extent, threads);
  sc_validation job = {pos, crd, parents, length, extent, sc_team(threads, (length + parents) / 3), pos[0] != 0};
  if (!job.faults) sc_run_team(sc_check_segments_INTEGER, &job, job.team);
  if (job.faults) sc_fail(context, job.faults & 1 ? SC_CORRUPT : unsorted);
}

// Of a level that the kernel has built itself.
static inline bool sc_segments_ascend_INTEGER(const INTEGER_t *pos, const INTEGER_t *crd, int64_t parents, int64_t extent, int64_t threads) {
  sc_context verdict = {0, SC_OK};
  sc_validate_segments_INTEGER(&verdict, pos, crd, parents, pos[parents], extent, SC_UNSORTED, threads);
  return sc_ok(&verdict);
}
