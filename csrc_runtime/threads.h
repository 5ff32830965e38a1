// Sharing work among threads.

#define SC_ROW_COST 4LL // an iteration's own overhead, in entries

#define SC_THREAD_WORK 8192 // entries' worth of work that pays for waking a thread

// The work of `amount` entries that take `grain` operations each. An entry itself costs about 8.
static inline double sc_work(int64_t amount, int64_t grain) { return (double)amount * (1 + grain / 8); }

// How many of the `threads` (0: of all there are) to wake for so much.
static inline int64_t sc_team(int64_t threads, double work) {
#ifdef _OPENMP
  extern int omp_get_max_threads(void);
  if (threads <= 0) threads = omp_get_max_threads();
#endif
  const double useful = work / SC_THREAD_WORK;
  return useful < 1 || threads < 1 ? 1 : useful < threads ? (int64_t)useful : threads;
}

static inline int64_t sc_threads(int64_t requested) { return sc_team(requested, 0x1p63); }

// Calls `task` for each seat from 0 to `team`. They may run at once, and must not wait for each other.
static inline void sc_run_team(void (*task)(void *, int64_t), void *closure, int64_t team) {
#pragma omp parallel for num_threads(team) if (team > 1)
  for (int64_t seat = 0; seat < team; seat++) task(closure, seat);
}

// The next part that no thread has taken.
static inline int64_t sc_take_part(int64_t *taken) { return __atomic_fetch_add(taken, 1, __ATOMIC_RELAXED); }

#define SC_PARTS_PER_THREAD 16

// For threads that take parts as they come free.
static inline int64_t sc_small_parts(int64_t team) { return team > 1 ? team * SC_PARTS_PER_THREAD : 1; }

// For threads that have an equal run of parts each. No part is too small to be worth a thread.
static inline int64_t sc_even_parts(int64_t team, double work) {
  const double each = work / team / SC_THREAD_WORK;
  return team == 1 || each < 1 ? team : team * (each < SC_PARTS_PER_THREAD ? (int64_t)each : SC_PARTS_PER_THREAD);
}

#define SC_MOST_RUNS 64

// Parts in runs, one for each seat. A seat takes those of its own from the front, so that it meets the same data in
// each call, which its cache may still hold. Cores are seldom equally fast, so it then takes others' from the back.
typedef struct {
  int64_t count;
  struct {
    _Alignas(128) uint64_t left; // the first part that no seat has taken, and above bit 32 the end of those
  } run[SC_MOST_RUNS];
} sc_runs;

static void sc_open_runs(sc_runs *runs, int64_t parts, int64_t team) {
  runs->count = team < SC_MOST_RUNS ? team : SC_MOST_RUNS;
  for (int64_t n = 0; n < runs->count; n++) runs->run[n].left = parts * n / runs->count | parts * (n + 1) / runs->count << 32;
}

// The next part for `seat`, or INT64_MAX if all are taken.
static int64_t sc_next_part(sc_runs *runs, int64_t seat) {
  for (int64_t n = 0; n < runs->count; n++) {
    uint64_t *left = &runs->run[(uint32_t)(seat + n) % (uint32_t)runs->count].left, seen = __atomic_load_n(left, __ATOMIC_RELAXED);
    while ((uint32_t)seen < seen >> 32)
      if (__atomic_compare_exchange_n(left, &seen, n ? seen - (1ull << 32) : seen + 1, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        return n ? (seen >> 32) - 1 : (uint32_t)seen;
  }
  return INT64_MAX;
}

// Store `wanted` if `*place` still holds `*seen`, and otherwise note what it holds.
static inline bool sc_exchange_SCALAR(SCALAR_t *place, SCALAR_t *seen, SCALAR_t wanted) {
  return __atomic_compare_exchange(place, seen, &wanted, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

#define SC_APART_BYTES 512 // wide, as processors fetch several lines ahead

// From one thread's `count` elements to the next's.
static inline int64_t sc_apart(int64_t count, int64_t size) {
  return count > INT64_MAX / 2 ? count : count + SC_APART_BYTES / size;
}

// total * part / parts, without overflow.
static inline int64_t sc_share(int64_t total, int64_t part, int64_t parts) {
  return total <= 0 ? 0 : total / parts * part + total % parts * part / parts;
}
