// Copies and comparisons of whole arrays.

#define SC_LINE 64 // bytes

typedef struct {
  char *copy;
  const char *data;
  int64_t bytes, team;
} sc_copying;

static void sc_copy_share(void *closure, int64_t seat) {
  const sc_copying *job = (sc_copying *)closure;
  const int64_t first = sc_share(job->bytes, seat, job->team), last = sc_share(job->bytes, seat + 1, job->team);
  __builtin_memmove(job->copy + first, job->data + first, last - first); // as the memcpy that a kernel gets may be an old, slow one
}

// Threads share the copying, as they share the kernel that reads `data`.
static void sc_copy(char *copy, const char *data, int64_t bytes, int64_t threads) {
  sc_copying job = {copy, data, bytes, sc_team(threads, bytes / 16)};
  sc_run_team(sc_copy_share, &job, job.team);
}

typedef struct {
  const char *first, *second;
  int64_t bytes, team;
  bool differs;
} sc_comparing;

static void sc_compare_share(void *closure, int64_t seat) {
  sc_comparing *job = (sc_comparing *)closure;
  const int64_t start = sc_share(job->bytes, seat, job->team), end = sc_share(job->bytes, seat + 1, job->team);
  if (__builtin_memcmp(job->first + start, job->second + start, end - start)) __atomic_store_n(&job->differs, true, __ATOMIC_RELAXED);
}

static bool sc_differ(const char *first, const char *second, int64_t bytes, int64_t threads) {
  sc_comparing job = {first, second, bytes, sc_team(threads, bytes / 16), false};
  sc_run_team(sc_compare_share, &job, job.team);
  return job.differs;
}

// Whether a copy would spare loads that straddle two cache lines. All rows must then begin alike.
static inline bool sc_straddles(const void *data, int64_t row_bytes, int64_t vector_bytes) {
  return (uintptr_t)data % vector_bytes != 0 && row_bytes % vector_bytes == 0;
}

// A copy of `data` that begins with a cache line. `room` has a line to spare.
static void *sc_aligned_copy(void *room, const void *data, int64_t bytes, int64_t threads) {
  char *copy = (char *)room + -(uintptr_t)room % SC_LINE;
  sc_copy(copy, (const char *)data, bytes, threads);
  return copy;
}

// One thread's part of sc_widen. It spells out its vectors, since the pool is compiled with few optimisations.
static void sc_widen_share(void *closure, int64_t seat) {
  typedef uint16_t narrow __attribute__((vector_size(16), aligned(2)));
  typedef int32_t wide __attribute__((vector_size(32), aligned(4)));
  const sc_copying *job = (sc_copying *)closure;
  const uint16_t *data = (const uint16_t *)job->data;
  int32_t *copy = (int32_t *)job->copy;
  const int64_t count = job->bytes / 2, last = sc_share(count, seat + 1, job->team);
  int64_t n = sc_share(count, seat, job->team);
  for (; n + 8 <= last; n += 8) *(wide *)&copy[n] = __builtin_convertvector(*(const narrow *)&data[n], wide);
  for (; n < last; n++) copy[n] = data[n];
}

// Copies the 16-bit coordinates of a bound operand as int32.
static void sc_widen(char *copy, const char *data, int64_t bytes, int64_t threads) {
  sc_copying job = {copy, data, bytes, sc_team(threads, bytes / 8)};
  sc_run_team(sc_widen_share, &job, job.team);
}
