// Sharing work among threads.

#define SC_ROW_COST 4LL // an iteration's own overhead, in entries

#define SC_THREAD_WORK 8192 // entries' worth of work that pays for waking a thread

// How many of the `threads` (0: of all there are) to wake for `amount` entries of `grain` operations each.
static inline int64_t sc_team(int64_t threads, int64_t amount, int64_t grain) {
#ifdef _OPENMP
  extern int omp_get_max_threads(void);
  if (threads <= 0) threads = omp_get_max_threads();
#endif
  double useful = (double)amount * (1 + grain / 8) / SC_THREAD_WORK; // an entry costs about 8 operations
  return useful < 1 || threads < 1 ? 1 : useful < threads ? (int64_t)useful : threads;
}

static inline int64_t sc_threads(int64_t requested) { return sc_team(requested, INT64_MAX, 1); }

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
