"""A stand-in for the memory pool that counts its blocks and can refuse one.

Each block is exactly what malloc gave, so AddressSanitizer sees overruns that the pool would hide.
"""

import gc

from sparsec.backends.c import loader, pool

_SOURCE = """
#include <stdint.h>
#include <stdlib.h>

static int64_t live, requests, refused;

static void *resize(void *state, void *data, int64_t bytes) {
  (void)state;
  if (!bytes) {
    if (data) __atomic_sub_fetch(&live, 1, __ATOMIC_RELAXED);
    free(data);
    return 0;
  }
  if (__atomic_add_fetch(&requests, 1, __ATOMIC_RELAXED) == refused) return 0;
  int is_new = !data;
  void *block = realloc(data, bytes);
  if (block && is_new) __atomic_add_fetch(&live, 1, __ATOMIC_RELAXED);
  return block;
}

static const struct {
  void *(*resize)(void *, void *, int64_t);
  void *state;
} allocator = {resize, 0};

const void *get_allocator(void) { return &allocator; }
void *allocate(int64_t bytes) { return resize(0, 0, bytes); }
int release(void *data) { return resize(0, data, 0) != 0; }
int64_t count_live(void) { return live; }
int64_t count_requests(void) { return requests; }
int refuse(int64_t number) { return refused = number, requests = 0; }
"""


class CountingPool(pool.Pool):
    def __init__(self):
        self.allocator = loader.load(_SOURCE, "get_allocator", [], "pointer")()
        self._allocate = loader.load(_SOURCE, "allocate", ["int64"], "pointer")
        self._free = loader.load(_SOURCE, "release", ["pointer"])
        self.release = lambda: None
        self._live = loader.load(_SOURCE, "count_live", [], "int64")
        self._requests = loader.load(_SOURCE, "count_requests", [], "int64")
        self._refuse = loader.load(_SOURCE, "refuse", ["int64"])

    def check_starving(self, check, most=40):
        """Refuse the allocations of `check()` in turn. It must pass or raise MemoryError, and leak nothing.

        It may pass, since a kernel can do without room that it only guessed at. Returns how often it raised.
        """
        check()  # A first call may keep what it prepares.
        self._refuse(0)
        check()
        gc.collect()
        count, before, raised = self._requests(), self._live(), 0
        try:
            for number in range(1, count + 1, -(-count // most) or 1):
                self._refuse(number)
                try:
                    check()
                except MemoryError:
                    raised += 1
                if self._live() != before:
                    gc.collect()
                assert self._live() == before, f"refusing allocation {number} of {count} leaks memory"
        finally:
            self._refuse(0)
        return raised
