// Putting collected entries in order. They are dealt into buckets by their first coordinate, and one
// thread then sorts each bucket, which fits the cache unless the entries crowd into few rows.
// Both are stable, and memory never follows an extent.

enum {
  SC_BUCKETS = 512,        // at most, since dealing writes to all of them at once
  SC_BUCKET_ENTRIES = 4096,
  SC_DIGIT_BITS = 12,
  SC_BATCH = 2048, // entries whose places are worked out before their arrays are moved
};

// The arrays of the entries are numbered: the coordinates of each level, and then the values.
SC_INLINE int64_t sc_element_size(const sc_assembly *assembly, int64_t array) {
  return array < assembly->levels ? (int64_t)sizeof(sc_index) : assembly->value_size;
}

SC_INLINE char *sc_elements(const sc_assembly *assembly, const sc_entries *entries, int64_t array, int64_t first) {
  return (char *)(array < assembly->levels ? (void *)entries->crd[array] : entries->values) + first * sc_element_size(assembly, array);
}

// Declares `size`, equal to `bytes`, for a loop. The common ones are constants, so that a memcpy is one move.
#define SC_WITH_SIZE(bytes, ...)                               \
  if (bytes == 4) { const int64_t size = 4; __VA_ARGS__ }      \
  else if (bytes == 8) { const int64_t size = 8; __VA_ARGS__ } \
  else { const int64_t size = bytes; __VA_ARGS__ }

static void sc_scatter(char *restrict to, const char *restrict from, const sc_index *places, int64_t count, int64_t bytes) {
  SC_WITH_SIZE(bytes, for (int64_t n = 0; n < count; n++) __builtin_memcpy(to + size * places[n], from + size * n, size);)
}

static void sc_gather(char *restrict to, const char *restrict from, const sc_index *places, int64_t count, int64_t bytes) {
  SC_WITH_SIZE(bytes, for (int64_t n = 0; n < count; n++) __builtin_memcpy(to + size * n, from + size * places[n], size);)
}

typedef struct {
  sc_index low;
  int bits; // that tell the coordinates apart, counted from `low`
} sc_span;

static sc_span sc_span_of(const sc_index *crd, int64_t count) {
  sc_index low = crd[0], high = low;
  for (int64_t n = 0; n < count; n++) low = crd[n] < low ? crd[n] : low, high = crd[n] > high ? crd[n] : high;
  return (sc_span){low, high > low ? 64 - __builtin_clzll(high - low) : 0};
}

// Sorts the entry numbers in `order` by `crd`, least significant digit first. Returns the one of `order` and `spare` that has them.
static sc_index *sc_sort_level(const sc_index *crd, sc_index *order, sc_index *spare, int64_t count) {
  int64_t sorted = 1;
  while (sorted < count && crd[order[sorted - 1]] <= crd[order[sorted]]) sorted++;
  if (sorted >= count) return order;
  sc_span span = sc_span_of(crd, count);
  int widest = count >> SC_DIGIT_BITS ? SC_DIGIT_BITS : 64 - __builtin_clzll(count);
  int passes = (span.bits + widest - 1) / widest, width = (span.bits + passes - 1) / passes;
  sc_index next[1 << SC_DIGIT_BITS], mask = (1 << width) - 1;
  for (int shift = 0; shift < span.bits; shift += width) {
    __builtin_memset(next, 0, sizeof *next << width);
    for (int64_t n = 0; n < count; n++) next[(crd[n] - span.low) >> shift & mask]++;
    for (sc_index digit = 0, start = 0; digit <= mask; digit++) start = sc_open(&next[digit], start);
    for (int64_t n = 0; n < count; n++) spare[next[(crd[order[n]] - span.low) >> shift & mask]++] = order[n];
    sc_index *result = spare;
    spare = order, order = result;
  }
  return order;
}

// Moves the entries of `dealt` from `first` on back to part 0, in order. Returns how many of them repeat.
static int64_t sc_sort_bucket(sc_assembly *assembly, const sc_entries *dealt, int64_t first, int64_t count, sc_index *scratch) {
  sc_entries *entries = &assembly->part[0];
  sc_index *order = scratch;
  for (int64_t n = 0; n < count; n++) order[n] = n;
  for (int64_t level = assembly->levels - 1; level >= 0; level--)
    order = sc_sort_level(dealt->crd[level] + first, order, order == scratch ? scratch + count : scratch, count);
  for (int64_t array = 0; array <= assembly->levels; array++)
    sc_gather(sc_elements(assembly, entries, array, first), sc_elements(assembly, dealt, array, first), order, count, sc_element_size(assembly, array));
  uint8_t *restrict repeats = (uint8_t *)__builtin_memset((uint8_t *)assembly->repeats.data + first, 1, count);
  repeats[0] = 0; // since buckets differ in their first coordinate
  for (int64_t level = 0; level < assembly->levels; level++) {
    const sc_index *crd = entries->crd[level] + first;
    for (int64_t n = 1; n < count; n++) repeats[n] &= crd[n] == crd[n - 1];
  }
  sc_index total = 0;
  for (int64_t n = 0; n < count; n++) total += repeats[n];
  return total;
}

typedef struct {
  sc_context *context;
  sc_assembly *assembly;
  sc_entries dealt;
  sc_index (*next)[SC_BUCKETS]; // for each seat and bucket: its entries there, then the place of the next, and at last their end
  sc_index low;                 // of the first coordinates, which are shifted right by `shift` to give the bucket
  int shift;
  int64_t buckets, taken, team;
} sc_sorting;

static void sc_count_buckets(void *closure, int64_t seat) {
  const sc_sorting job = *(sc_sorting *)closure;
  const sc_entries *entries = &job.assembly->part[0];
  const sc_index *crd = entries->crd[0];
  for (int64_t p = sc_share(entries->count, seat, job.team), end = sc_share(entries->count, seat + 1, job.team); p < end; p++)
    job.next[seat][(crd[p] - job.low) >> job.shift]++;
}

static void sc_deal(void *closure, int64_t seat) {
  const sc_sorting job = *(sc_sorting *)closure;
  const sc_assembly *assembly = job.assembly;
  const sc_entries *entries = &assembly->part[0];
  const sc_index *crd = entries->crd[0];
  for (int64_t p = sc_share(entries->count, seat, job.team), end = sc_share(entries->count, seat + 1, job.team); p < end; p += SC_BATCH) {
    sc_index places[SC_BATCH];
    int64_t count = end - p < SC_BATCH ? end - p : SC_BATCH;
    for (int64_t n = 0; n < count; n++) places[n] = job.next[seat][(crd[p + n] - job.low) >> job.shift]++;
    for (int64_t array = 0; array <= assembly->levels; array++)
      sc_scatter(sc_elements(assembly, &job.dealt, array, 0), sc_elements(assembly, entries, array, p), places, count, sc_element_size(assembly, array));
  }
}

static void sc_sort_buckets(void *closure, int64_t seat) {
  sc_sorting *job = (sc_sorting *)closure;
  const sc_index *ends = job->next[job->team - 1];
  sc_buffer scratch = {0};
  int64_t repeated = 0;
  (void)seat;
  for (int64_t bucket; (bucket = sc_take_part(&job->taken)) < job->buckets;) {
    int64_t first = bucket ? ends[bucket - 1] : 0, size = ends[bucket] - first;
    if (size && sc_reserve(job->context, &scratch, 2 * size, sizeof(sc_index)))
      repeated += sc_sort_bucket(job->assembly, &job->dealt, first, size, (sc_index *)scratch.data);
  }
  sc_release(job->context, &scratch);
  __atomic_add_fetch(&job->assembly->repeated, repeated, __ATOMIC_RELAXED);
}

static void sc_sort(sc_context *context, sc_assembly *assembly, int64_t threads) {
  assembly->repeated = 0;
  if (!sc_ok(context) || assembly->part[0].count < 2) return;
  const int64_t count = assembly->part[0].count, team = sc_team(threads, count);
  const sc_span span = sc_span_of(assembly->part[0].crd[0], count);
  int bits = 0;
  while (1 << bits < SC_BUCKETS && count >> bits > SC_BUCKET_ENTRIES) bits++;
  sc_sorting job = {context, assembly, {0}, 0, span.low, span.bits > bits ? span.bits - bits : 0, 1 << bits, 0, team};
  job.next = (sc_index(*)[SC_BUCKETS])sc_zeroed(context, team, sizeof *job.next);
  if (job.next && sc_reserve(context, &assembly->repeats, count, 1) && sc_set_capacity(context, assembly, &job.dealt, count)) {
    sc_run_team(sc_count_buckets, &job, team);
    for (sc_index bucket = 0, start = 0; bucket < job.buckets; bucket++)
      for (int64_t seat = 0; seat < team; seat++) start = sc_open(&job.next[seat][bucket], start);
    sc_run_team(sc_deal, &job, team);
    sc_run_team(sc_sort_buckets, &job, team);
  }
  sc_free_entries(context, assembly, &job.dealt);
  sc_free(context, job.next);
}

// How far to look for entries that repeat, which is not at all if none does.
SC_INLINE int64_t sc_repeats_end(const sc_assembly *assembly) { return assembly->repeated ? assembly->part[0].count : 0; }

// Whether a sorted entry has the coordinates of the one before it.
SC_INLINE bool sc_repeats(const sc_assembly *assembly, int64_t p) { return ((const uint8_t *)assembly->repeats.data)[p]; }

typedef struct {
  sc_assembly *assembly;
  int64_t taken;
} sc_thinning;

static void sc_thin_arrays(void *closure, int64_t seat) {
  sc_thinning *job = (sc_thinning *)closure;
  const sc_assembly *assembly = job->assembly;
  const uint8_t *repeats = (const uint8_t *)assembly->repeats.data;
  const int64_t count = assembly->part[0].count;
  (void)seat;
  for (int64_t array; (array = assembly->levels - sc_take_part(&job->taken)) >= 0;) {
    char *data = sc_elements(assembly, &assembly->part[0], array, 0);
    SC_WITH_SIZE(sc_element_size(assembly, array), for (int64_t p = 1, kept = 0; p < count; p++) {
      kept += !repeats[p];
      __builtin_memmove(data + size * kept, data + size * p, size);
    })
  }
}

// Of each run of equal coordinates, keep the last entry.
static void sc_keep_last(sc_assembly *assembly, int64_t threads) {
  if (!assembly->repeated) return;
  sc_run_team(sc_thin_arrays, &(sc_thinning){assembly, 0}, sc_team(threads, assembly->part[0].count / 4));
  assembly->part[0].count -= assembly->repeated;
}
