// Finding coordinates in sorted segments.

// The first position in [start, end) whose coordinate is at least `target`, else `end`.
static inline int64_t sc_search_INTEGER(const INTEGER_t *crd, int64_t start, int64_t end, int64_t target) {
  if (start >= end) return start;
  for (int64_t length = end - start; length > 1; length -= length / 2) // no branch depends on a coordinate
    start += -(int64_t)(crd[start + length / 2 - 1] < target) & length / 2;
  return start + (crd[start] < target);
}

// The same for a target that is probably near: a few single steps, and then galloping.
static inline int64_t sc_seek_INTEGER(const INTEGER_t *crd, int64_t start, int64_t end, int64_t target) {
  for (int steps = 0; steps < 8; steps++, start++)
    if (start >= end || crd[start] >= target) return start;
  int64_t stride = 8;
  for (; start + stride < end && crd[start + stride] < target; stride *= 2) start += stride;
  return sc_search_INTEGER(crd, start, start + stride < end ? start + stride : end, target);
}

#define SC_GALLOP_COST 24LL // entries that can be looked up in a dense row in the time of one sc_seek

// Where the searches of the last call ended, in their order. A hint is checked, so it may hold anything.
// One thread goes through them: a refill that searches has no parallel loop.
typedef struct {
  sc_index *next, *end;
} sc_hints;

SC_INLINE sc_hints sc_hints_in(sc_index *array, int64_t length) { return (sc_hints){array, array + length}; }

// sc_search, for a search that the last call has probably made too.
SC_INLINE int64_t sc_recall_INTEGER(const INTEGER_t *crd, int64_t start, int64_t end, int64_t target, sc_hints *hints) {
  if (hints->next == hints->end) return sc_search_INTEGER(crd, start, end, target);
  int64_t p = __atomic_load_n(hints->next++, __ATOMIC_RELAXED); // calls on other threads share the array
  if (sc_likely(start <= p && p < end && crd[p] == target)) return p;
  __atomic_store_n(hints->next - 1, p = sc_search_INTEGER(crd, start, end, target), __ATOMIC_RELAXED);
  return p;
}

// A subscript that is safe to use. One that is out of range is reported elsewhere.
SC_INLINE int64_t sc_clamp(int64_t index, int64_t extent) {
  return (uint64_t)index < (uint64_t)extent ? index : 0;
}
