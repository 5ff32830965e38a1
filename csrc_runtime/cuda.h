// The runtime of the CUDA target. These definitions take the place of those with their names in the
// other headers, whose remaining scalar functions and searches serve a GPU as they are.

#define SC_TYPES
#ifdef __CUDACC_RTC__
typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t; typedef unsigned long long uint64_t;
#define INT32_MIN (-2147483647 - 1)
#define INT64_MAX 9223372036854775807LL
#define INT64_MIN (-INT64_MAX - 1)
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define M_PI 3.14159265358979323846
#define M_E 2.7182818284590452354
#else
#include <stdint.h>
#endif

#define SC_INLINE static __device__ __forceinline__



#define SC_NAN __int_as_float(0x7fc00000)

#define SC_INFINITY __int_as_float(0x7f800000)

#define sc_likely(condition) (condition)

#define sc_unlikely(condition) (condition)

typedef struct { volatile int status; } sc_context;

// The first failure is the one that is reported.
SC_INLINE void sc_fail(sc_context *context, int status) { atomicCAS((int *)&context->status, (int)SC_OK, status); }

// Offsets are 64-bit, whereas CUDA numbers its threads as unsigned.
SC_INLINE int64_t sc_place(unsigned number) { return number; }

SC_INLINE int64_t sc_thread() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }

SC_INLINE int64_t sc_threads() { return (int64_t)gridDim.x * blockDim.x; }

// The lanes of this thread's warp that differ from it only along threadIdx.x, which is `width` wide.
SC_INLINE unsigned sc_lanes(int width) {
  unsigned lane = (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
  return 0xffffffffu >> (32 - width) << lane / width * width;
}

SC_INLINE void sc_sync_lanes(int width) { __syncwarp(sc_lanes(width)); }

SC_INLINE SCALAR_t sc_shuffle_SCALAR(SCALAR_t x, int distance, int width) {
  return (SCALAR_t)__shfl_xor_sync(sc_lanes(width), +x, distance, width);
}

SC_INLINE void sc_atomic_add_INTEGER(INTEGER_t *place, INTEGER_t x) {
  if (sizeof x == 8) atomicAdd((unsigned long long *)place, (unsigned long long)x);
  else atomicAdd((unsigned *)place, (unsigned)x);
}

// Store `wanted` if `*place` still holds `*seen`, and otherwise note what it holds. An update that would
// change nothing counts as made at the time when `*seen` was read.
SC_INLINE bool sc_exchange_SCALAR(SCALAR_t *place, SCALAR_t *seen, SCALAR_t wanted) {
  union { unsigned long long wide; unsigned narrow; SCALAR_t value; } expected = {0}, desired = {0}, found = {0};
  expected.value = *seen, desired.value = wanted;
  if (expected.wide == desired.wide) return true;
  if (sizeof wanted == 8) found.wide = atomicCAS((unsigned long long *)place, expected.wide, desired.wide);
  else found.narrow = atomicCAS((unsigned *)place, expected.narrow, desired.narrow);
  *seen = found.value;
  return found.wide == expected.wide;
}

SC_INLINE int64_t sc_opaque(int64_t x) { return x; }

SC_INLINE bool sc_foreseen(bool x) { return x; }

SC_INLINE SCALAR_t sc_load_if_SCALAR(bool present, const SCALAR_t *array, int64_t position) { return present ? array[position] : 0; }

SC_INLINE FLOAT_t sc_keep_if_FLOAT(bool keep, FLOAT_t x) { return keep ? x : 0; }

SC_INLINE FLOAT_t sc_pick_FLOAT(bool test, FLOAT_t chosen, FLOAT_t other) { return test ? chosen : other; }

SC_INLINE bool sc_is_entry_FLOAT(FLOAT_t x) {
  union { FLOAT_t value; MASK_t bits; } both = {x};
  return both.bits != -1;
}

#define sc_prefetch(array, index) ((void)(array), (void)(index))

SC_INLINE int64_t sc_product(int64_t a, int64_t b) { return a * b; }

// All threads of the grid share each pass. Nothing is read outside the arrays, whatever they hold.
static inline void sc_validate_coordinates_INTEGER(sc_context *context, const INTEGER_t *crd, int64_t count, int64_t length, int64_t extent, int64_t) {
  if (count > length) return sc_fail(context, SC_CORRUPT);
  for (int64_t p = sc_thread(); p < count; p += sc_threads())
    if (crd[p] < 0 || crd[p] >= extent) sc_fail(context, SC_CORRUPT);
}

// A nonzero `unsorted` is the status for a descent anywhere but at the start of a segment.
static inline void sc_validate_segments_INTEGER(sc_context *context, const INTEGER_t *pos, const INTEGER_t *crd, int64_t parents,
                                           int64_t length, int64_t extent, int unsorted, int64_t) {
  int64_t count = pos[parents];
  if (pos[0] != 0 || count > length) return sc_fail(context, SC_CORRUPT);
  for (int64_t row = sc_thread(); row < parents; row += sc_threads())
    if (pos[row + 1] < pos[row]) sc_fail(context, SC_CORRUPT);
  sc_validate_coordinates_INTEGER(context, crd, count, length, extent, 1);
  for (int64_t p = sc_thread() + 1; unsorted && p < count; p += sc_threads())
    if (crd[p] <= crd[p - 1] && pos[sc_search_INTEGER(pos, 0, parents, p)] != p) sc_fail(context, unsorted);
}
