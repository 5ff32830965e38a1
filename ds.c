// Y[i,l] = sum(k, X[i,k] * W[k,l])
// X: float64, (i, j) -> (j: dense, i: dense); W: float64, dense; Y: float64, dense

#include <stdbool.h>
#include <stdint.h>
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#pragma GCC diagnostic ignored "-Wpsabi"
#pragma clang diagnostic ignored "-Wpass-failed"

typedef struct { void *(*resize)(void *state, void *data, int64_t bytes); void *state; } sc_allocator;
typedef struct { const sc_allocator *allocator; _Atomic int status; } sc_context;
#define SC_OK 0
typedef struct {
  void *data;
  int64_t count;
} sc_buffer;
typedef double sc_float64x4 __attribute__((vector_size(32), aligned(sizeof(double))));

static int64_t sc_threads(int64_t requested);
static void *sc_reserve(sc_context *context, sc_buffer *buffer, int64_t count, int64_t size);
static int64_t sc_apart(int64_t count, int64_t size);
static int64_t sc_product(int64_t a, int64_t b);
static double sc_work(int64_t amount, int64_t grain);
static int64_t sc_team(int64_t threads, double work);
static int64_t sc_share(int64_t total, int64_t part, int64_t parts);
static int64_t sc_minimum_int64(int64_t a, int64_t b);
static int64_t sc_maximum_int64(int64_t a, int64_t b);
static int64_t sc_even_parts(int64_t team, double work);
static void sc_release(sc_context *context, sc_buffer *buffer);

int sparsec_kernel(int64_t n_i, const double *restrict X, const double *restrict W, double *restrict Y,
    const sc_allocator *restrict allocator, int64_t threads) {
  sc_context context = {allocator, SC_OK};
  sc_buffer Y_turned_buffer = {0};
  sc_buffer Y_turned_rf_copies_buffer = {0};
  threads = sc_threads(threads);
  // Y_turned_rf_local[ko,l,i] += X[i,k] * W[k,l]
  double *Y_turned = sc_reserve(&context, &Y_turned_buffer, n_i, sizeof(double));
  if (!Y_turned) goto done;
  const int64_t Y_turned_rf_stride = sc_apart(n_i, sizeof(double));
  double *Y_turned_rf_copies =
      sc_reserve(&context, &Y_turned_rf_copies_buffer, sc_product(threads - 1, Y_turned_rf_stride),
      sizeof(double));
  if (!Y_turned_rf_copies) goto done;
  const double work = sc_work(300, sc_product(threads, n_i));
  const int64_t team = sc_team(threads, work);
#pragma omp parallel for schedule(static) num_threads(team)
  for (int64_t part = 0; part < team; part++) {
    const int64_t first = sc_share(threads, part, team);
    const int64_t last = sc_share(threads, part + 1, team);
    for (int64_t ko = first; ko < last; ko++) {
      const int64_t first_2 = sc_share(300, ko, threads);
      const int64_t last_2 = sc_share(300, ko + 1, threads);
      double *Y_turned_rf = ko == 0 ? Y_turned : &Y_turned_rf_copies[(ko - 1) * Y_turned_rf_stride];
      const int64_t io_whole = n_i / 16;
      for (int64_t io = 0; io < io_whole; io++) {
#pragma GCC unroll 4
        for (int64_t ii = 0; ii < 16; ii += 4) {
          *(sc_float64x4 *)&Y_turned_rf[io * 16 + ii] = (sc_float64x4){0};
        }
      }
      if (io_whole * 16 < n_i) {
        // The tail.
        const int64_t ii_stop = sc_minimum_int64(15, n_i - io_whole * 16);
        const int64_t ii_vectors = ii_stop - sc_maximum_int64(ii_stop, 0) % 4;
        for (int64_t ii = 0; ii < ii_vectors; ii += 4) {
          *(sc_float64x4 *)&Y_turned_rf[io_whole * 16 + ii] = (sc_float64x4){0};
        }
#pragma GCC unroll 1
        for (int64_t ii = ii_vectors; ii < ii_stop; ii++) Y_turned_rf[io_whole * 16 + ii] = 0.0;
      }
      const int64_t kio_stop = (last_2 - first_2 + 7) / 8;
      for (int64_t kio = 0; kio < kio_stop; kio++) {
        for (int64_t io = 0; io < io_whole; io++) {
          _Alignas(64) double Y_turned_rf_local[16];
#pragma GCC unroll 4
          for (int64_t ii = 0; ii < 16; ii += 4) {
            *(sc_float64x4 *)&Y_turned_rf_local[ii] = (sc_float64x4){0};
          }
          const int64_t kii_stop = sc_minimum_int64(8, last_2 - first_2 - kio * 8);
          for (int64_t kii = 0; kii < kii_stop; kii++) {
            const double W_k_l = W[first_2 + kio * 8 + kii];
#pragma GCC unroll 4
            for (int64_t ii = 0; ii < 16; ii += 4) {
              *(sc_float64x4 *)&Y_turned_rf_local[ii] +=
                  *(sc_float64x4 *)&X[(first_2 + kio * 8 + kii) * n_i + io * 16 + ii] * W_k_l;
            }
          }
#pragma GCC unroll 4
          for (int64_t ii = 0; ii < 16; ii += 4) {
            *(sc_float64x4 *)&Y_turned_rf[io * 16 + ii] += *(sc_float64x4 *)&Y_turned_rf_local[ii];
          }
        }
        if (io_whole * 16 < n_i) {
          // The tail.
          _Alignas(64) double Y_turned_rf_local[16] = {0};
          const int64_t ii_stop = sc_minimum_int64(15, n_i - io_whole * 16);
          const int64_t ii_vectors = ii_stop - sc_maximum_int64(ii_stop, 0) % 4;
          for (int64_t ii = 0; ii < ii_vectors; ii += 4) {
            *(sc_float64x4 *)&Y_turned_rf_local[ii] = (sc_float64x4){0};
          }
#pragma GCC unroll 1
          for (int64_t ii = ii_vectors; ii < ii_stop; ii++) Y_turned_rf_local[ii] = 0.0;
          const int64_t kii_stop = sc_minimum_int64(8, last_2 - first_2 - kio * 8);
          for (int64_t kii = 0; kii < kii_stop; kii++) {
            const double W_k_l = W[first_2 + kio * 8 + kii];
            for (int64_t ii = 0; ii < ii_vectors; ii += 4) {
              *(sc_float64x4 *)&Y_turned_rf_local[ii] +=
                  *(sc_float64x4 *)&X[(first_2 + kio * 8 + kii) * n_i + io_whole * 16 + ii] * W_k_l;
            }
#pragma GCC unroll 1
            for (int64_t ii = ii_vectors; ii < ii_stop; ii++) {
              Y_turned_rf_local[ii] += X[(first_2 + kio * 8 + kii) * n_i + io_whole * 16 + ii] * W_k_l;
            }
          }
          for (int64_t ii = 0; ii < ii_vectors; ii += 4) {
            *(sc_float64x4 *)&Y_turned_rf[io_whole * 16 + ii] += *(sc_float64x4 *)&Y_turned_rf_local[ii];
          }
#pragma GCC unroll 1
          for (int64_t ii = ii_vectors; ii < ii_stop; ii++) {
            Y_turned_rf[io_whole * 16 + ii] += Y_turned_rf_local[ii];
          }
        }
      }
    }
  }
  // Y_turned[l,i] += Y_turned_rf[ko,l,i]
  const double work_2 = sc_work(1, sc_maximum_int64(n_i, sc_product(n_i, threads)) * 4);
  const int64_t team_2 = sc_team(threads, work_2);
  const int64_t parts = sc_even_parts(team_2, work_2);
#pragma omp parallel for schedule(static) num_threads(team_2)
  for (int64_t part = 0; part < parts; part++) {
    const int64_t first = sc_share(1, part, parts);
    const int64_t last = sc_share(1, part + 1, parts);
    for (int64_t l = first; l < last; l++) {
      const int64_t io_stop = (n_i + 1023) / 1024;
      for (int64_t io = 0; io < io_stop; io++) {
        for (int64_t ko = 1; ko < threads; ko++) {
          double *Y_turned_rf = &Y_turned_rf_copies[(ko - 1) * Y_turned_rf_stride];
          const int64_t ii_stop = sc_minimum_int64(1024, n_i - io * 1024);
          const int64_t ii_vectors = ii_stop - sc_maximum_int64(ii_stop, 0) % 4;
          for (int64_t ii = 0; ii < ii_vectors; ii += 4) {
            *(sc_float64x4 *)&Y_turned[l * n_i + io * 1024 + ii] +=
                *(sc_float64x4 *)&Y_turned_rf[l * n_i + io * 1024 + ii];
          }
#pragma GCC unroll 1
          for (int64_t ii = ii_vectors; ii < ii_stop; ii++) {
            Y_turned[l * n_i + io * 1024 + ii] += Y_turned_rf[l * n_i + io * 1024 + ii];
          }
        }
      }
    }
  }
  sc_release(&context, &Y_turned_rf_copies_buffer);
  // Y[i,l] = Y_turned[l,i]
  const double work_3 = sc_work(n_i, /*grain=*/1);
  const int64_t team_3 = sc_team(threads, work_3);
  const int64_t parts_2 = sc_even_parts(team_3, work_3);
#pragma omp parallel for schedule(static) num_threads(team_3)
  for (int64_t part = 0; part < parts_2; part++) {
    const int64_t first = sc_share(n_i, part, parts_2);
    const int64_t last = sc_share(n_i, part + 1, parts_2);
    for (int64_t i = first; i < last; i++) Y[i] = Y_turned[i];
  }
done:;
  sc_release(&context, &Y_turned_buffer);
  sc_release(&context, &Y_turned_rf_copies_buffer);
  return context.status;
}

#define SC_THREAD_WORK 8192 // entries' worth of work that pays for waking a thread
// How many of the `threads` (0: of all there are) to wake for so much.
static inline int64_t sc_team(int64_t threads, double work) {
#ifdef _OPENMP
  extern int omp_get_max_threads(void);
  if (threads <= 0) threads = omp_get_max_threads();
#endif
  const double useful = work / SC_THREAD_WORK;
  return useful < 1 || threads < 1 ? 1 : useful < threads ? (int64_t)useful : threads;
}

static inline int64_t sc_threads(int64_t requested) { return sc_team(requested, 0x1p63); }

static void sc_free(sc_context *context, void *data) {
  if (!data) return;
  if (context->allocator) context->allocator->resize(context->allocator->state, data, 0);
  else __builtin_free(data);
}

static void sc_release(sc_context *context, sc_buffer *buffer) {
  sc_free(context, buffer->data);
  *buffer = (sc_buffer){0, 0};
}

// A product that saturates, so that an absurd size fails to allocate.
static inline int64_t sc_product(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

// Being cold, it tells the C compiler to give its registers to the loops, and none to the way out of them.
static __attribute__((cold, noinline)) void sc_fail(sc_context *context, int why) { context->status = why; }

#define SC_NO_MEMORY 1
// Returns null and records the failure if there is no room; `data` then stays as it was.
static void *sc_resize(sc_context *context, void *data, int64_t count, int64_t size) {
  const sc_allocator *allocator = context->allocator;
  int64_t bytes = count > 0 ? sc_product(count, size) : 1;
  void *resized = 0;
  if (bytes < INT64_MAX / 2)
    resized = allocator ? allocator->resize(allocator->state, data, bytes) : __builtin_realloc(data, bytes);
  if (!resized) sc_fail(context, SC_NO_MEMORY);
  return resized;
}

static void *sc_zeroed(sc_context *context, int64_t count, int64_t size) {
  if (!context->allocator && count > 0 && sc_product(count, size) < INT64_MAX / 2) {
    void *lazy = __builtin_calloc(count, size); // pages that are never touched cost nothing
    if (!lazy) sc_fail(context, SC_NO_MEMORY);
    return lazy;
  }
  void *data = sc_resize(context, 0, count, size);
  return data ? __builtin_memset(data, 0, count > 0 ? count * size : 0) : 0;
}

static void *sc_replace(sc_context *context, sc_buffer *buffer, int64_t count, int64_t size, bool zeroed) {
  if (!zeroed && count / 2 <= buffer->count) count += buffer->count;
  sc_release(context, buffer);
  *buffer = (sc_buffer){zeroed ? sc_zeroed(context, count, size) : sc_resize(context, 0, count, size), count};
  return buffer->data;
}

static inline void *sc_reserve(sc_context *context, sc_buffer *buffer, int64_t count, int64_t size) {
  return buffer->data && count <= buffer->count
      ? buffer->data : sc_replace(context, buffer, count, size, false);
}

#define SC_APART_BYTES 512 // wide, as processors fetch several lines ahead
// From one thread's `count` elements to the next's.
static inline int64_t sc_apart(int64_t count, int64_t size) {
  return count > INT64_MAX / 2 ? count : count + SC_APART_BYTES / size;
}

// The work of `amount` entries that take `grain` operations each. An entry itself costs about 8.
static inline double sc_work(int64_t amount, int64_t grain) { return (double)amount * (1 + grain / 8); }

// total * part / parts, without overflow.
static inline int64_t sc_share(int64_t total, int64_t part, int64_t parts) {
  return total <= 0 ? 0 : total / parts * part + total % parts * part / parts;
}

// One may serve only a branch for other processors, which Clang would warn of.
#define SC_INLINE static inline __attribute__((always_inline, unused))
SC_INLINE int64_t sc_minimum_int64(int64_t a, int64_t b) { return a < b ? a : b; }

SC_INLINE int64_t sc_maximum_int64(int64_t a, int64_t b) { return a > b ? a : b; }

#define SC_PARTS_PER_THREAD 16
// For threads that have an equal run of parts each. No part is too small to be worth a thread.
static inline int64_t sc_even_parts(int64_t team, double work) {
  const double each = work / team / SC_THREAD_WORK;
  return team == 1 || each < 1
      ? team : team * (each < SC_PARTS_PER_THREAD ? (int64_t)each : SC_PARTS_PER_THREAD);
}
