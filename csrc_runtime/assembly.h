// Assembling a sparse tensor: parts of entries, which are joined and then packed into levels.
// `sc_index` is the kernel's type for stored coordinates and positions.

#define SC_MAX_LEVELS 128 // a blocked dimension takes two

typedef struct {
  int64_t count, capacity;
  int64_t start; // of its place in part 0
  sc_index *crd[SC_MAX_LEVELS];
  void *values;
  bool closed;
} sc_entries;

// Coordinates are kept for the levels from `first_level` on. After sc_join, part 0 has all entries.
typedef struct {
  int64_t first_level, levels, value_size;
  int64_t parts, allocated_parts;
  sc_entries *part;
  int64_t usual;                     // a low guess at the entries of a part
  int64_t joined;                    // the parts whose entries are in part 0
  bool placing;                      // a thread is giving a part its place in part 0
  int64_t moving;                    // the parts that are on their way there, so that it must not move itself
  sc_buffer repeats;                 // after sc_sort, a byte for each entry: whether it has the coordinates of the one before
  sc_buffer tallies;                 // for each part and dense row: its entries there, and then the place of the next
  int64_t repeated;                  // how many do
  int64_t positions;                 // in the level that was packed last
  sc_buffer parent;                  // each entry's position there, as int64_t
  sc_buffer pos[SC_MAX_LEVELS];
  int64_t pos_count[SC_MAX_LEVELS], crd_count[SC_MAX_LEVELS];
} sc_assembly;

// An array that the caller now owns. A result is pos and crd for each level, and then the values.
typedef struct {
  void *data;
  int64_t count;
} sc_array;

#ifndef SC_MAX_POSITION
#define SC_MAX_POSITION (sizeof(sc_index) == 4 ? INT32_MAX : INT64_MAX)
#endif

SC_INLINE sc_entries *sc_part(const sc_assembly *assembly, int64_t number) { return &assembly->part[number]; }

SC_INLINE sc_index *sc_coordinates(const sc_entries *entries, int64_t level) { return entries->crd[level]; }

SC_INLINE sc_index *sc_positions(const sc_assembly *assembly, int64_t level) { return (sc_index *)assembly->pos[level].data; }

static void sc_free_entries(sc_context *context, const sc_assembly *assembly, sc_entries *entries) {
  for (int64_t level = 0; level < assembly->levels; level++) sc_free(context, entries->crd[level]);
  sc_free(context, entries->values);
  __builtin_memset(entries, 0, sizeof *entries);
}

static void sc_discard(sc_context *context, sc_assembly *assembly) {
  for (int64_t n = 0; n < assembly->allocated_parts; n++) sc_free_entries(context, assembly, &assembly->part[n]);
  for (int64_t level = 0; level < assembly->levels; level++) sc_release(context, &assembly->pos[level]);
  sc_release(context, &assembly->repeats);
  sc_release(context, &assembly->tallies);
  sc_release(context, &assembly->parent);
  sc_free(context, assembly->part);
  __builtin_memset(assembly, 0, sizeof *assembly);
}

static void sc_exchange(sc_assembly *a, sc_assembly *b) {
  const sc_assembly kept = *a;
  *a = *b, *b = kept;
}

static void sc_add_parts(sc_context *context, sc_assembly *assembly, int64_t parts) {
  if (parts > assembly->allocated_parts) {
    sc_entries *more = (sc_entries *)sc_resize(context, assembly->part, parts, sizeof *more);
    if (!more) return;
    __builtin_memset(more + assembly->allocated_parts, 0, (parts - assembly->allocated_parts) * sizeof *more);
    assembly->part = more, assembly->allocated_parts = parts;
  }
  if (parts > assembly->parts) assembly->parts = parts;
}

// Start again with no entries. What was allocated before is used again.
static void sc_begin(sc_context *context, sc_assembly *assembly, int64_t first_level, int64_t levels, int64_t value_size) {
  // After sc_exchange, the arrays may have been made for fewer levels.
  for (int64_t n = 0; first_level != assembly->first_level && n < assembly->allocated_parts; n++) assembly->part[n].capacity = 0;
  assembly->first_level = first_level, assembly->levels = levels, assembly->value_size = value_size;
  assembly->parts = 0, assembly->positions = assembly->joined = 1;
  sc_add_parts(context, assembly, 1);
  for (int64_t n = 0; n < assembly->allocated_parts; n++) assembly->part[n].count = assembly->part[n].closed = 0;
}

static bool sc_set_capacity(sc_context *context, const sc_assembly *assembly, sc_entries *entries, int64_t capacity) {
  for (int64_t level = assembly->first_level; level < assembly->levels; level++) {
    void *crd = sc_resize(context, entries->crd[level], capacity, sizeof(sc_index));
    if (!crd) return false;
    entries->crd[level] = (sc_index *)crd;
  }
  void *values = sc_resize(context, entries->values, capacity, assembly->value_size);
  if (values) entries->values = values, entries->capacity = capacity;
  return values != 0;
}

static bool sc_grow(sc_context *context, const sc_assembly *assembly, sc_entries *entries, int64_t needed) {
  int64_t usual = __atomic_load_n(&assembly->usual, __ATOMIC_RELAXED); // parts are about equal, so few have to grow twice
  needed = needed > usual ? needed : usual;
  int64_t ample = (int64_t)1 << (needed < 128 && assembly->value_size <= 16 ? 8 : 65 - __builtin_clzll(needed | 1));
  // A multiple of a huge result may be more than the system will promise.
  return sc_ok(context) && sc_set_capacity(context, assembly, entries, needed * assembly->value_size >> 29 ? needed + needed / 8 : ample);
}

// Move a part's entries to their place in part 0.
static void sc_move_part(sc_context *context, const sc_assembly *assembly, sc_entries *part) {
  int64_t size = assembly->value_size, start = part->start;
  for (int64_t level = assembly->first_level; part->count && level < assembly->levels; level++)
    __builtin_memmove(assembly->part[0].crd[level] + start, part->crd[level], part->count * sizeof(sc_index));
  if (part->count) __builtin_memmove((char *)assembly->part[0].values + start * size, part->values, part->count * size);
  sc_free_entries(context, assembly, part);
}

// Gives the part that is next in line its place in part 0, if it is finished and no other thread is placing one.
static sc_entries *sc_place_part(sc_context *context, sc_assembly *assembly) {
  sc_entries *whole = &assembly->part[0], *placed = 0;
  if (!__atomic_load_n(&whole->closed, __ATOMIC_ACQUIRE) || __atomic_test_and_set(&assembly->placing, __ATOMIC_ACQUIRE)) return 0;
  if (assembly->joined < assembly->parts && __atomic_load_n(&assembly->part[assembly->joined].closed, __ATOMIC_ACQUIRE)) {
    sc_entries *part = &assembly->part[assembly->joined];
    int64_t total = whole->count + part->count, expected = (total / (assembly->joined + 1) + 1) * assembly->parts;
    sc_context guessing = {context->allocator, SC_OK}; // pages that go unused cost nothing, and a refusal is no failure
    if (total <= whole->capacity ||
        (!__atomic_load_n(&assembly->moving, __ATOMIC_ACQUIRE) && sc_set_capacity(&guessing, assembly, whole, expected + expected / 2))) {
      placed = part, part->start = whole->count, whole->count = total, assembly->joined++;
      __atomic_add_fetch(&assembly->moving, 1, __ATOMIC_RELAXED);
    }
  }
  __atomic_clear(&assembly->placing, __ATOMIC_RELEASE);
  return placed;
}

// A thread that finishes a part joins those that are next in line. They are then still in the cache, and
// their memory serves later parts.
static void sc_close_part(sc_context *context, sc_assembly *assembly, sc_entries *entries) {
  __atomic_store_n(&assembly->usual, entries->count * 3 / 4, __ATOMIC_RELAXED);
  __atomic_store_n(&entries->closed, true, __ATOMIC_RELEASE);
  for (sc_entries *part; (part = sc_place_part(context, assembly)); __atomic_sub_fetch(&assembly->moving, 1, __ATOMIC_RELEASE))
    sc_move_part(context, assembly, part);
}

// Gives the parts that are not yet joined their starts in part 0, and that room for all. Returns how many entries those are.
static int64_t sc_make_places(sc_context *context, sc_assembly *assembly) {
  sc_entries *whole = &assembly->part[0];
  int64_t total = whole->count;
  for (int64_t n = assembly->joined; n < assembly->parts; total += assembly->part[n++].count) assembly->part[n].start = total;
  if (total > SC_MAX_POSITION) sc_fail(context, SC_TOO_MANY);
  else if (total > whole->capacity || !total) sc_set_capacity(context, assembly, whole, total ? total : 1);
  return total;
}

typedef struct {
  sc_context *context;
  sc_assembly *assembly;
} sc_joining;

static void sc_move_parts(void *closure, int64_t seat) {
  const sc_joining *job = (sc_joining *)closure;
  sc_assembly *assembly = job->assembly;
  (void)seat;
  for (int64_t n; (n = sc_take_part(&assembly->joined)) < assembly->parts;) sc_move_part(job->context, assembly, &assembly->part[n]);
}

// Move the remaining parts to their places, in parallel.
static void sc_join(sc_context *context, sc_assembly *assembly, int64_t threads) {
  if (!sc_ok(context)) return;
  sc_entries *whole = &assembly->part[0];
  const int64_t total = sc_make_places(context, assembly);
  if (!sc_ok(context) || assembly->joined >= assembly->parts) return; // a single row is joined often, and even one thread takes time to start
  sc_run_team(sc_move_parts, &(sc_joining){context, assembly}, sc_team(threads, (total - whole->count) / 4));
  whole->count = total, assembly->joined = assembly->parts;
}

// For parts that have only counted their entries, and so have none to move.
static void sc_place_parts(sc_context *context, sc_assembly *assembly) {
  if (!sc_ok(context)) return;
  assembly->part[0].count = sc_make_places(context, assembly);
  assembly->joined = assembly->parts;
}

// Where rows are dense, their lengths are all that has to be recorded of them.
static void sc_count_rows(sc_context *context, sc_assembly *assembly, int64_t rows) {
  int64_t last = assembly->levels - 1, count = rows < INT64_MAX ? rows + 1 : rows;
  sc_index *pos = (sc_index *)sc_reserve(context, &assembly->pos[last], count, sizeof(sc_index));
  assembly->pos_count[last] = count;
  if (pos) __builtin_memset(pos, 0, count * sizeof(sc_index));
}

SC_INLINE sc_index *sc_row_lengths(const sc_assembly *assembly) { return sc_positions(assembly, assembly->levels - 1) + 1; }

static void sc_pack_rows(sc_context *context, sc_assembly *assembly) {
  if (!sc_ok(context)) return;
  int64_t last = assembly->levels - 1;
  sc_index *pos = sc_positions(assembly, last), total = 0;
  for (int64_t row = 1, count = assembly->pos_count[last]; row < count; row++) pos[row] = total += pos[row];
  assembly->positions = assembly->crd_count[last] = total;
}

SC_INLINE int64_t sc_rows(const sc_assembly *assembly) { return assembly->pos_count[assembly->levels - 1] - 1; }

SC_INLINE sc_index *sc_tallies(const sc_assembly *assembly, int64_t part) {
  return (sc_index *)assembly->tallies.data + part * sc_apart(sc_rows(assembly), sizeof(sc_index));
}

SC_INLINE void sc_clear_tallies(const sc_assembly *assembly, int64_t part) {
  __builtin_memset(sc_tallies(assembly, part), 0, sc_rows(assembly) * sizeof(sc_index));
}

static void sc_add_tallies(sc_context *context, sc_assembly *assembly) {
  int64_t each = sc_apart(sc_rows(assembly), sizeof(sc_index));
  if (sc_ok(context)) sc_reserve(context, &assembly->tallies, sc_product(assembly->parts, each), sizeof(sc_index));
}

// One step of a prefix sum: replaces a count by `start`, and returns where the next range starts.
SC_INLINE sc_index sc_open(sc_index *count, sc_index start) {
  sc_index end = start + *count;
  *count = start;
  return end;
}

// After the parts have tallied their entries: give each its place in each row.
static void sc_place_rows(sc_context *context, sc_assembly *assembly) {
  sc_place_parts(context, assembly);
  if (!sc_ok(context)) return;
  const int64_t rows = sc_rows(assembly), parts = assembly->parts, apart = sc_apart(rows, sizeof(sc_index));
  sc_index *tallies = sc_tallies(assembly, 0), *ends = sc_row_lengths(assembly), total = 0;
  for (int64_t row = 0; row < rows; ends[row++] = total)
    for (int64_t part = 0; part < parts; part++) total = sc_open(&tallies[part * apart + row], total);
  if (assembly->first_level) assembly->positions = assembly->crd_count[assembly->levels - 1] = total;
}

// sc_pack_rows for distinct entries in order, whose rows are the coordinates of level 0.
static void sc_pack_sorted_rows(sc_context *context, sc_assembly *assembly, int64_t rows) {
  if (sc_ok(context)) sc_count_rows(context, assembly, rows);
  if (!sc_ok(context)) return;
  sc_index *ends = sc_row_lengths(assembly), end = 0;
  const sc_index *row = assembly->part[0].crd[0];
  const int64_t count = assembly->positions = assembly->crd_count[1] = assembly->part[0].count;
  for (int64_t p = 0; p < count; p++) ends[row[p]] = p + 1;
  for (int64_t n = 0; n < rows; n++) ends[n] = end = ends[n] > end ? ends[n] : end;
}

// The positions of the entries in the level above `level`.
static int64_t *sc_parents(sc_context *context, sc_assembly *assembly, int64_t level) {
  if (!sc_ok(context)) return 0;
  int64_t count = assembly->part[0].count;
  int64_t *parent = (int64_t *)sc_reserve(context, &assembly->parent, count, sizeof *parent);
  return parent && level == 0 ? (int64_t *)__builtin_memset(parent, 0, count * sizeof *parent) : parent;
}

static void sc_pack_dense(sc_context *context, sc_assembly *assembly, int64_t level, int64_t extent, int64_t tied) {
  int64_t *parent = sc_parents(context, assembly, level);
  (void)tied;
  if (!parent) return;
  assembly->positions = sc_product(assembly->positions, extent);
  if (assembly->positions == INT64_MAX) return sc_fail(context, SC_NO_MEMORY);
  const sc_index *crd = assembly->part[0].crd[level];
  for (int64_t p = 0, count = assembly->part[0].count; p < count; p++) parent[p] = parent[p] * extent + crd[p];
}

// A first level with a position for each entry, whose coordinates are in place already.
static void sc_pack_list(sc_context *context, sc_assembly *assembly) {
  sc_index *pos = sc_ok(context) ? (sc_index *)sc_reserve(context, &assembly->pos[0], 2, sizeof *pos) : 0;
  if (!pos) return;
  pos[0] = 0, pos[1] = assembly->positions = assembly->crd_count[0] = assembly->part[0].count;
  assembly->pos_count[0] = 2;
}

// An entry also opens a position if it differs from the last in one of the `tied` levels beneath.
static void sc_pack_compressed(sc_context *context, sc_assembly *assembly, int64_t level, int64_t extent, int64_t tied) {
  const bool all_open = level + tied == assembly->levels - 1; // since entries are distinct
  if (all_open && level == 0) return sc_pack_list(context, assembly);
  int64_t *parent = sc_parents(context, assembly, level), parents = assembly->positions, count = 0, previous = -1;
  sc_index *pos = parent ? (sc_index *)sc_reserve(context, &assembly->pos[level], parents + 1, sizeof *pos) : 0;
  (void)extent;
  if (!pos) return;
  sc_index *crd = assembly->part[0].crd[level];
  __builtin_memset(pos, 0, (parents + 1) * sizeof *pos);
  for (int64_t p = 0, entries = assembly->part[0].count; p < entries; p++) {
    bool opens = all_open || parent[p] != previous || crd[p] != crd[count - 1];
    for (int64_t below = level + 1; below <= level + tied && !opens; below++)
      opens = assembly->part[0].crd[below][p] != assembly->part[0].crd[below][p - 1];
    if (opens) crd[count++] = crd[p], pos[parent[p] + 1]++;
    previous = parent[p], parent[p] = count - 1;
  }
  for (int64_t n = 0; n < parents; n++) pos[n + 1] += pos[n];
  assembly->pos_count[level] = parents + 1, assembly->positions = assembly->crd_count[level] = count;
}

static void sc_pack_singleton(sc_context *context, sc_assembly *assembly, int64_t level, int64_t extent, int64_t tied) {
  int64_t count = assembly->part[0].count;
  int64_t *parent = assembly->positions < count ? sc_parents(context, assembly, level) : 0;
  sc_index *crd = assembly->part[0].crd[level];
  (void)extent, (void)tied;
  for (int64_t p = 0; parent && p < count; p++) crd[parent[p]] = crd[p];
  assembly->crd_count[level] = assembly->positions;
}

// Spread the values out if the last levels are dense.
static void sc_pack_values(sc_context *context, sc_assembly *assembly) {
  if (!sc_ok(context) || assembly->positions == assembly->part[0].count) return;
  sc_entries *entries = &assembly->part[0];
  int64_t size = assembly->value_size, *parent = (int64_t *)assembly->parent.data;
  char *values = (char *)sc_zeroed(context, assembly->positions > entries->capacity ? assembly->positions : entries->capacity, size);
  if (!values) return;
  for (int64_t p = 0; p < entries->count; p++) __builtin_memcpy(values + parent[p] * size, (char *)entries->values + p * size, size);
  sc_free(context, entries->values);
  entries->values = values;
}

// Entries that were assembled as whole blocks become so many values each, beneath further dense levels.
SC_INLINE void sc_open_blocks(sc_context *context, sc_assembly *assembly, int64_t levels, int64_t elements) {
  (void)context;
  assembly->levels = levels, assembly->positions *= elements, assembly->value_size /= elements;
}

static sc_array sc_take(sc_context *context, void *data, int64_t count, int64_t size) {
  sc_context shrinking = {context->allocator, SC_OK}; // failing to shrink does no harm
  void *exact = data ? sc_resize(&shrinking, data, count, size) : 0;
  return (sc_array){exact ? exact : data, count};
}

static void sc_hand_over(sc_context *context, sc_assembly *assembly, sc_array *result) {
  sc_entries *entries = &assembly->part[0];
  for (int64_t level = 0; level < assembly->levels; level++) {
    *result++ = sc_take(context, assembly->pos[level].data, assembly->pos_count[level], sizeof(sc_index));
    *result++ = sc_take(context, entries->crd[level], assembly->crd_count[level], sizeof(sc_index));
    assembly->pos[level].data = entries->crd[level] = 0;
  }
  *result = sc_take(context, entries->values, assembly->positions, assembly->value_size);
  entries->values = 0;
}
