// Copies of whole arrays.

#define SC_LINE 64 // bytes

typedef struct {
  char *copy;
  const char *data;
  int64_t bytes, team;
} sc_copying;

static void sc_copy_share(void *closure, int64_t seat) {
  const sc_copying *job = (sc_copying *)closure;
  const int64_t first = sc_share(job->bytes, seat, job->team), last = sc_share(job->bytes, seat + 1, job->team);
  __builtin_memcpy(job->copy + first, job->data + first, last - first);
}

// Threads share the copying, as they share the kernel that reads `data`.
static void sc_copy(char *copy, const char *data, int64_t bytes, int64_t threads) {
  sc_copying job = {copy, data, bytes, sc_team(threads, bytes / 16, 1)};
  sc_run_team(sc_copy_share, &job, job.team);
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
