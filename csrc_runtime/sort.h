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

// Each thread deals its share of part 0 into `dealt`. `next[thread][bucket]` is zero before, and where that share ends after.
static void sc_deal(const sc_assembly *assembly, sc_entries *dealt, sc_index (*next)[SC_BUCKETS], int bits, int64_t team) {
  const sc_entries *entries = &assembly->part[0];
  const sc_index *crd = entries->crd[0];
  const sc_span span = sc_span_of(crd, entries->count);
  const int shift = span.bits > bits ? span.bits - bits : 0;
#pragma omp parallel for num_threads(team)
  for (int64_t thread = 0; thread < team; thread++)
    for (int64_t p = sc_share(entries->count, thread, team), end = sc_share(entries->count, thread + 1, team); p < end; p++)
      next[thread][(crd[p] - span.low) >> shift]++;
  for (sc_index bucket = 0, start = 0; bucket < 1 << bits; bucket++)
    for (int64_t thread = 0; thread < team; thread++) start = sc_open(&next[thread][bucket], start);
#pragma omp parallel for num_threads(team)
  for (int64_t thread = 0; thread < team; thread++)
    for (int64_t p = sc_share(entries->count, thread, team), end = sc_share(entries->count, thread + 1, team); p < end; p += SC_BATCH) {
      sc_index places[SC_BATCH];
      int64_t count = end - p < SC_BATCH ? end - p : SC_BATCH;
      for (int64_t n = 0; n < count; n++) places[n] = next[thread][(crd[p + n] - span.low) >> shift]++;
      for (int64_t array = 0; array <= assembly->levels; array++)
        sc_scatter(sc_elements(assembly, dealt, array, 0), sc_elements(assembly, entries, array, p), places, count, sc_element_size(assembly, array));
    }
}

static void sc_sort(sc_context *context, sc_assembly *assembly, int64_t threads) {
  assembly->repeated = 0;
  if (!sc_ok(context) || assembly->part[0].count < 2) return;
  int64_t count = assembly->part[0].count, team = sc_team(threads, count, 1), repeated = 0;
  int bits = 0;
  while (1 << bits < SC_BUCKETS && count >> bits > SC_BUCKET_ENTRIES) bits++;
  sc_entries dealt = {0};
  sc_index(*ends)[SC_BUCKETS] = (sc_index(*)[SC_BUCKETS])sc_zeroed(context, team, sizeof *ends);
  if (ends && sc_reserve(context, &assembly->repeats, count, 1) && sc_set_capacity(context, assembly, &dealt, count)) {
    sc_deal(assembly, &dealt, ends, bits, team);
#pragma omp parallel num_threads(team) reduction(+ : repeated)
    {
      sc_buffer scratch = {0};
#pragma omp for schedule(dynamic) nowait
      for (int bucket = 0; bucket < 1 << bits; bucket++) {
        int64_t first = bucket ? ends[team - 1][bucket - 1] : 0, size = ends[team - 1][bucket] - first;
        if (size && sc_reserve(context, &scratch, 2 * size, sizeof(sc_index)))
          repeated += sc_sort_bucket(assembly, &dealt, first, size, (sc_index *)scratch.data);
      }
      sc_release(context, &scratch);
    }
  }
  assembly->repeated = repeated;
  sc_free_entries(context, assembly, &dealt);
  sc_free(context, ends);
}

// How far to look for entries that repeat, which is not at all if none does.
SC_INLINE int64_t sc_repeats_end(const sc_assembly *assembly) { return assembly->repeated ? assembly->part[0].count : 0; }

// Whether a sorted entry has the coordinates of the one before it.
SC_INLINE bool sc_repeats(const sc_assembly *assembly, int64_t p) { return ((const uint8_t *)assembly->repeats.data)[p]; }

// Of each run of equal coordinates, keep the last entry.
static void sc_keep_last(sc_assembly *assembly, int64_t threads) {
  sc_entries *entries = &assembly->part[0];
  const int64_t count = sc_repeats_end(assembly);
  const uint8_t *repeats = (const uint8_t *)assembly->repeats.data;
  threads = sc_team(threads, count / 4, 1);
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (int64_t array = assembly->levels; array >= 0; array--) {
    char *data = count ? sc_elements(assembly, entries, array, 0) : 0;
    SC_WITH_SIZE(sc_element_size(assembly, array), for (int64_t p = 1, kept = 0; p < count; p++) {
      kept += !repeats[p];
      __builtin_memmove(data + size * kept, data + size * p, size);
    })
  }
  entries->count -= assembly->repeated;
}
