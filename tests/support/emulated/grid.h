// Lets a C++ compiler take CUDA source as it is, and plays its grid on the CPU.
//
// Each thread of a block is a host thread. The blocks run one after another, last first, so that
// `__shared__` can be static storage. A meeting that not all of its threads attend fails the launch.

#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

struct dim3 {
  unsigned x, y, z;
};
static thread_local dim3 threadIdx, blockIdx;
static dim3 blockDim, gridDim;

namespace grid {

enum { MOST_THREADS = 1024, PATIENCE_SECONDS = 60 };
enum Failure { NONE, ABANDONED_MEETING, WRONG_LANES, NO_THREAD };

static int failure;
static thread_local unsigned thread;  // its number in the block

struct Meeting {
  pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t over = PTHREAD_COND_INITIALIZER;
  unsigned waiting = 0, round = 0;

  void attend(unsigned expected) {
    timespec limit = {time(nullptr) + PATIENCE_SECONDS, 0};
    pthread_mutex_lock(&lock);
    unsigned mine = round;
    if (++waiting == expected) waiting = 0, round++, pthread_cond_broadcast(&over);
    while (round == mine && !failure)
      if (pthread_cond_timedwait(&over, &lock, &limit)) failure = ABANDONED_MEETING;
    pthread_mutex_unlock(&lock);
  }
};

// The lanes of a mask meet at the place of the first of them.
static Meeting whole_block, end_of_block, lanes[MOST_THREADS];
static uint64_t offered[MOST_THREADS];

inline unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }

template <class... Arguments, size_t... N>
void call(void (*kernel)(Arguments...), const uint64_t *words, std::index_sequence<N...>) {
  kernel((Arguments)words[N]...);
}

template <class... Arguments>
int launch(void (*kernel)(Arguments...), const unsigned *shape, const uint64_t *words) {
  static void (*entry)(Arguments...);
  static const uint64_t *arguments;
  entry = kernel, arguments = words, failure = NONE;
  gridDim = {shape[0], shape[1], shape[2]}, blockDim = {shape[3], shape[4], shape[5]};
  auto play = [](void *number) -> void * {
    thread = (uintptr_t)number;
    threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
    for (unsigned block = gridDim.x * gridDim.y * gridDim.z; block-- > 0;) {
      blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
      call(entry, arguments, std::index_sequence_for<Arguments...>());
      if (block) end_of_block.attend(block_size());
    }
    return nullptr;
  };
  pthread_t threads[MOST_THREADS];
  pthread_attr_t small;
  pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 18);
  uintptr_t started = 0;
  while (started < block_size() && !pthread_create(&threads[started], &small, play, (void *)started)) started++;
  if (started < block_size()) failure = NO_THREAD;
  while (started) pthread_join(threads[--started], nullptr);
  return failure;
}

}  // namespace grid

inline void __syncthreads() { grid::whole_block.attend(grid::block_size()); }

inline void __syncwarp(unsigned mask) {
  if (!(mask >> grid::thread % 32 & 1)) grid::failure = grid::WRONG_LANES;
  grid::lanes[grid::thread / 32 * 32 + __builtin_ctz(mask)].attend(__builtin_popcount(mask));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int width) {
  unsigned other = grid::thread ^ distance;
  if (distance >= width || !(mask >> other % 32 & 1)) grid::failure = grid::WRONG_LANES;
  memcpy(&grid::offered[grid::thread], &value, sizeof value);
  __syncwarp(mask);
  memcpy(&value, &grid::offered[other], sizeof value);
  __syncwarp(mask);
  return value;
}

template <class T>
T atomicCAS(T *place, T expected, T wanted) {
  return __sync_val_compare_and_swap(place, expected, wanted);
}

template <class T>
T atomicAdd(T *place, T value) {
  T seen = *place, sum;
  do sum = seen + value;
  while (!__atomic_compare_exchange(place, &seen, &sum, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return seen;
}

inline float __int_as_float(int bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
