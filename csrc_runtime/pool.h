// The allocator that Python lends to kernels. It keeps a few freed blocks, because faulting in fresh
// pages costs as much as the arithmetic of a sparse sum. Kernels do not depend on it.

// The advice covers whole pages on both sides, since realloc can only remap what is one mapping.
#ifdef __linux__
#include <malloc.h>
#include <sys/mman.h>
#define SC_ADVISE_HUGE_PAGES(start) madvise((void *)((uintptr_t)(start) & -4096), (uintptr_t)(start) % 4096 + malloc_usable_size(start), MADV_HUGEPAGE)
#else
#define SC_ADVISE_HUGE_PAGES(start) ((void)0)
#endif

// Lets the system take the pages of a block back if it runs short. Until it does, they serve again without a fault.
#if defined(__linux__) && defined(MADV_FREE)
#define SC_LEND_PAGES(start, bytes) !madvise((void *)(((uintptr_t)(start) | 4095) + 1), (bytes) - 8192, MADV_FREE)
#else
#define SC_LEND_PAGES(start, bytes) false
#endif

enum {
  SC_POOL_SLOTS = 128,
  SC_POOL_LEAST = 16384,        // malloc reuses smaller blocks well by itself
  SC_POOL_LARGEST = 67108864,   // of the blocks that are kept
  SC_POOL_MOST = 134217728,     // bytes kept in all
  SC_POOL_LENT = 1073741824,    // the largest block whose pages are lent to the system
  SC_POOL_HUGE = 4194304,       // from here on, a block asks for huge pages
};

// It stands just before the data, which is aligned to a cache line.
typedef struct {
  void *allocation;
  int64_t capacity, used;
} sc_header;

// The oldest block comes first. Whoever finds the pool busy does without it, so no one ever waits,
// not even the child of a fork that left it locked.
typedef struct {
  bool busy;
  int64_t count, bytes;
  sc_header *blocks[SC_POOL_SLOTS];
  sc_header *lent; // the latest that was too large for those
} sc_pool;

static bool sc_pool_enter(sc_pool *pool) {
  for (int tries = 0; tries < 1000; tries++)
    if (!__atomic_test_and_set(&pool->busy, __ATOMIC_ACQUIRE)) return true;
  return false;
}

static void sc_pool_leave(sc_pool *pool) { __atomic_clear(&pool->busy, __ATOMIC_RELEASE); }

static sc_header *sc_pool_remove(sc_pool *pool, int64_t slot) {
  sc_header *block = pool->blocks[slot];
  __builtin_memmove(pool->blocks + slot, pool->blocks + slot + 1, (--pool->count - slot) * sizeof block);
  pool->bytes -= block->capacity;
  return block;
}

static void sc_pool_lend(sc_pool *pool, sc_header *block) {
  if ((block = __atomic_exchange_n(&pool->lent, block, __ATOMIC_ACQ_REL))) __builtin_free(block->allocation);
}

static void sc_pool_empty(sc_pool *pool) {
  sc_pool_lend(pool, 0);
  if (!sc_pool_enter(pool)) return;
  while (pool->count) __builtin_free(sc_pool_remove(pool, pool->count - 1)->allocation);
  sc_pool_leave(pool);
}

// A fresh block, or `old` with another size. realloc moves the pages of a large block, so it is never held twice.
static sc_header *sc_pool_allocate(sc_pool *pool, sc_header *old, int64_t bytes) {
  void *before = old ? old->allocation : 0;
  int64_t offset = old ? (char *)(old + 1) - (char *)before : 0, used = old ? old->used : 0;
  char *allocation = (char *)__builtin_realloc(before, bytes + 2 * SC_LINE);
  if (!allocation) {
    sc_pool_empty(pool);
    if (!(allocation = (char *)__builtin_realloc(before, bytes + 2 * SC_LINE))) return 0;
  }
  if (bytes >= SC_POOL_HUGE) SC_ADVISE_HUGE_PAGES(allocation);
  char *data = allocation + SC_LINE + -(uintptr_t)allocation % SC_LINE;
  if (data != allocation + offset) __builtin_memmove(data, allocation + offset, used < bytes ? used : bytes);
  sc_header *block = (sc_header *)data - 1;
  *block = (sc_header){allocation, bytes, bytes};
  return block;
}

// The smallest block that is at least half filled by `bytes`, or else a fresh one.
static sc_header *sc_pool_take(sc_pool *pool, int64_t bytes) {
  sc_header *block = bytes > SC_POOL_LARGEST ? __atomic_exchange_n(&pool->lent, 0, __ATOMIC_ACQ_REL) : 0;
  if (block && (block->capacity < bytes || block->capacity / 2 > bytes)) __builtin_free(block->allocation), block = 0;
  if (!block && bytes >= SC_POOL_LEAST && sc_pool_enter(pool)) {
    int64_t best = -1;
    for (int64_t slot = pool->count - 1; slot >= 0; slot--) {
      int64_t capacity = pool->blocks[slot]->capacity;
      if (capacity >= bytes && capacity / 2 <= bytes && (best < 0 || capacity < pool->blocks[best]->capacity)) best = slot;
    }
    if (best >= 0) block = sc_pool_remove(pool, best);
    sc_pool_leave(pool);
  }
  // With room to spare, whose pages cost nothing until they are used, it also serves a slightly larger batch.
  const bool is_modest = bytes >= SC_POOL_LEAST && bytes < SC_POOL_HUGE * 2 / 3;
  return block ? block : sc_pool_allocate(pool, 0, is_modest ? bytes + bytes / 2 : bytes);
}

static void sc_pool_give(sc_pool *pool, sc_header *block) {
  if (block->capacity > SC_POOL_LARGEST && block->capacity <= SC_POOL_LENT && SC_LEND_PAGES(block + 1, block->capacity)) return sc_pool_lend(pool, block);
  if (block->capacity < SC_POOL_LEAST || block->capacity > SC_POOL_LARGEST || !sc_pool_enter(pool)) return __builtin_free(block->allocation);
  while (pool->count == SC_POOL_SLOTS || pool->bytes + block->capacity > SC_POOL_MOST) __builtin_free(sc_pool_remove(pool, 0)->allocation);
  pool->blocks[pool->count++] = block, pool->bytes += block->capacity;
  sc_pool_leave(pool);
}

// The `resize` of an sc_allocator.
static void *sc_pool_resize(void *state, void *data, int64_t bytes) {
  sc_pool *pool = (sc_pool *)state;
  sc_header *old = data ? (sc_header *)data - 1 : 0, *block = 0;
  if (!bytes) {
    if (old) sc_pool_give(pool, old);
  } else if (old && old->capacity >= bytes && old->capacity / 4 <= bytes) {
    block = old; // not too wasteful to keep
  } else if (old && old->capacity > SC_POOL_LARGEST) {
    block = sc_pool_allocate(pool, old, bytes);
  } else if ((block = sc_pool_take(pool, bytes)) && old) {
    __builtin_memcpy(block + 1, data, old->used < bytes ? old->used : bytes);
    sc_pool_give(pool, old);
  }
  if (block) block->used = bytes;
  return block ? block + 1 : 0;
}
