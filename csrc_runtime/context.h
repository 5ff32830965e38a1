// The status of a running kernel, and the memory that it owns.
// Definitions are separated by blank lines. A kernel gets a copy of the inline ones that it uses, and links the others.

// One may serve only a branch for other processors, which Clang would warn of.
#define SC_INLINE static inline __attribute__((always_inline, unused))



#define sc_likely(condition) __builtin_expect(condition, 1)

#define sc_unlikely(condition) __builtin_expect(condition, 0)

#define SC_OK 0

#define SC_NO_MEMORY 1

#define SC_CORRUPT 2 // an operand's index arrays are out of range

#define SC_TOO_MANY 3 // a result needs 64-bit positions

#define SC_INTERRUPTED 4

// A signal handler raises it while the kernel runs.
typedef volatile int sc_flag;

#define sc_is_raised(flag) __builtin_expect(*(flag), 0)

#define SC_OUTSIDE 1000 // plus the number of the gather or scatter that was out of range

#define SC_UNSORTED 2000 // plus the number of the operand that must be sorted and free of duplicates

// `resize` works as realloc does, frees when `bytes` is 0, and must be thread-safe.
// A kernel that gets no allocator uses malloc.
typedef struct { void *(*resize)(void *state, void *data, int64_t bytes); void *state; } sc_allocator;

typedef struct { const sc_allocator *allocator; _Atomic int status; } sc_context;

static inline bool sc_ok(const sc_context *context) { return context->status == SC_OK; }

// Being cold, it tells the C compiler to give its registers to the loops, and none to the way out of them.
static __attribute__((cold, noinline)) void sc_fail(sc_context *context, int why) { context->status = why; }

// A product that saturates, so that an absurd size fails to allocate.
static inline int64_t sc_product(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static void sc_free(sc_context *context, void *data) {
  if (!data) return;
  if (context->allocator) context->allocator->resize(context->allocator->state, data, 0);
  else __builtin_free(data);
}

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

// Scratch memory that only grows. Its contents do not survive growth.
typedef struct {
  void *data;
  int64_t count;
} sc_buffer;

static void sc_release(sc_context *context, sc_buffer *buffer) {
  sc_free(context, buffer->data);
  *buffer = (sc_buffer){0, 0};
}

static void *sc_replace(sc_context *context, sc_buffer *buffer, int64_t count, int64_t size, bool zeroed) {
  if (!zeroed && count / 2 <= buffer->count) count += buffer->count;
  sc_release(context, buffer);
  *buffer = (sc_buffer){zeroed ? sc_zeroed(context, count, size) : sc_resize(context, 0, count, size), count};
  return buffer->data;
}

static inline void *sc_reserve(sc_context *context, sc_buffer *buffer, int64_t count, int64_t size) {
  return buffer->data && count <= buffer->count ? buffer->data : sc_replace(context, buffer, count, size, false);
}

static inline void *sc_reserve_zeroed(sc_context *context, sc_buffer *buffer, int64_t count, int64_t size) {
  return buffer->data && count <= buffer->count ? buffer->data : sc_replace(context, buffer, count, size, true);
}

// The address is computed as an integer, because it may lie outside the array.
#define sc_prefetch(array, index) __builtin_prefetch((void *)((uintptr_t)(array) + (index) * sizeof *(array)))

// GCC puts no loop in vectors that holds assembly, even if that is empty.
#ifdef __clang__
#define sc_keep_scalar() ((void)0)
#else
#define sc_keep_scalar() __asm__ volatile("" :)
#endif
