// Finding coordinates in sorted segments.

// The first position in [start, end) whose coordinate is at least `target`, else `end`. No branch depends on a
// coordinate, and the last few are compared at once, so that short segments of any length take the same path.
static inline int64_t sc_search_INTEGER(const INTEGER_t *crd, int64_t start, int64_t end, int64_t target) {
  if (start >= end) return start;
  int64_t length = end - start, few = 1;
#ifdef __AVX2__
  if ((int64_t)(INTEGER_t)target == target) few = 32 / sizeof *crd;
#endif
  for (; length > few; length -= length / 2) start += -(int64_t)(crd[start + length / 2 - 1] < target) & length / 2;
#ifdef __AVX2__
  typedef INTEGER_t keys __attribute__((vector_size(32)));
  typedef int words __attribute__((vector_size(32)));
  typedef char bytes __attribute__((vector_size(32)));
  if (few > 1) {
    const int64_t odd = sizeof *crd == 2 ? length & 1 : 0; // a masked load takes whole words
    const words inside = (words){0, 4, 8, 12, 16, 20, 24, 28} < (int)((length - odd) * sizeof *crd);
    const keys last = (keys)__builtin_ia32_maskloadd256((const words *)(crd + start + odd), inside);
    const words below = (words)(last < (INTEGER_t)target) & inside;
    return start + (odd & (crd[start] < target)) + __builtin_popcount(__builtin_ia32_pmovmskb256((bytes)below)) / (int)sizeof *crd;
  }
#endif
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

// For each write of a refill, in their order: one more than the position that an earlier call found, or 0.
// One thread goes through them: a refill that searches has no parallel loop.
typedef struct {
  sc_index *next, *end;
} sc_hints;

SC_INLINE sc_hints sc_hints_in(sc_index *array, int64_t length) { return (sc_hints){array, array + length}; }

// The position of the next write, or -1. Calls on other threads share the array.
SC_INLINE int64_t sc_recall(const sc_hints *hints) {
  return hints->next == hints->end ? -1 : (int64_t)__atomic_load_n(hints->next, __ATOMIC_RELAXED) - 1;
}

SC_INLINE void sc_remember(sc_hints *hints, int64_t position) {
  if (hints->next != hints->end) __atomic_store_n(hints->next, position + 1, __ATOMIC_RELAXED);
}

SC_INLINE void sc_next_hint(sc_hints *hints) { if (sc_likely(hints->next != hints->end)) hints->next++; }

// A subscript that is safe to use. One that is out of range is reported elsewhere.
SC_INLINE int64_t sc_clamp(int64_t index, int64_t extent) {
  return (uint64_t)index < (uint64_t)extent ? index : 0;
}

SC_INLINE int64_t sc_from_end_int64(int64_t index, int64_t extent) { return index < 0 ? index + extent : index; }
