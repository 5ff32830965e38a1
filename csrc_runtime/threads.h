// Sharing work among threads.

#ifdef _OPENMP
#include <omp.h>
#define SC_OMP(directive) SC_PRAGMA(omp directive)
#else
#define SC_OMP(directive)
#endif

// A request for 0 threads means as many as OpenMP offers.
static inline int64_t sc_threads(int64_t requested) {
#ifdef _OPENMP
  extern int omp_get_max_threads(void);
  return requested > 0 ? requested : omp_get_max_threads();
#else
  return requested * 0 + 1;
#endif
}

// How many threads are worth waking for `amount` units of work of `grain` operations each.
static inline int64_t sc_team(int64_t threads, int64_t amount, int64_t grain) {
  int64_t useful = sc_product(amount, 1 + grain / 8) / 8192;
  return useful < 1 ? 1 : useful < threads ? useful : threads;
}

// From one thread's `count` elements to the next's. The gap is wide, as processors fetch several lines ahead.
static inline int64_t sc_apart(int64_t count, int64_t size) { return count > INT64_MAX / 2 ? count : count + 512 / size; }

// total * part / parts, without overflow.
static inline int64_t sc_share(int64_t total, int64_t part, int64_t parts) {
  return total <= 0 ? 0 : total / parts * part + total % parts * part / parts;
}
