// The threads that all kernels of a process share.
//
// A caller hires idle workers, gives each a seat of its task, and takes seat 0 itself. It then takes back every
// seat whose worker has not begun. So it waits only for work that is under way, and a worker that is asleep,
// has lost its core or could not be started costs no more than its absence.

#include <stdbool.h>
#include <stdint.h>

// A first call waits for this code, whose time goes to waiting however well it is optimised.
#ifndef __clang__
#pragma GCC optimize("O1")
#endif

#define MOST_WORKERS 1024
#define SPINS_PER_YIELD 64 // a thread that waits hands its core to any other that has work
#define YIELDS 160         // before it sleeps: some 200 microseconds, which span the gap between two calls
#define USES_OF_CORES 32

#if defined(__x86_64__) || defined(__i386__)
#define PAUSE() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define PAUSE() __asm__ volatile("isb")
#else
#define PAUSE() __asm__ volatile("")
#endif

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define SWAP(place, value) __atomic_exchange_n(&(place), value, __ATOMIC_SEQ_CST)

// Python's threads and locks, which are the same on every system. The order is that of backends/c/threads.py.
typedef struct {
  int (*take_gil)(void);
  void (*drop_gil)(int);
  unsigned long (*start_thread)(void (*)(void *), void *);
  void *(*new_lock)(void);
  int (*acquire)(void *, int waits);
  void (*release)(void *);
  unsigned long (*this_thread)(void);
  int (*yield)(void);
} services;

// The OpenMP of another library, in the order of backends/c/openmp.py.
typedef struct {
  void (*parallel)(void (*)(void *), void *, unsigned threads, unsigned flags);
  int (*thread_num)(void), (*num_threads)(void), (*max_threads)(void);
  uintptr_t borrower; // the thread whose call may use it, or 0
} openmp;

typedef void task(void *closure, int64_t seat);

// A thread sleeps by acquiring `lock` a second time.
typedef struct {
  void *lock;
  bool is_awaited;
} bell;

enum { ABSENT, IDLE, HIRED, CALLED, WORKING, DONE };

typedef struct {
  _Alignas(128) int state;
  task *run;
  void *closure;
  int64_t seat;
  bell called, done;
} worker;

static services host;
static openmp *lent;
static worker workers[MOST_WORKERS];
static int64_t usual;      // the threads of a call that asks for no number
static bool follows_cores; // whether that is the number of cores, which may have fallen since
static int64_t wanted;     // the most workers, which is lowered for a while when one cannot be started
static struct { int64_t count, uses; } cores; // that were last allowed, and the calls that may still assume so

static bool change(worker *w, int from, int to) {
  return LOAD(w->state) == from && __atomic_compare_exchange_n(&w->state, &from, to, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static void await(worker *w, int state, bell *b) {
  for (;;) {
    for (int spins = 1; spins <= YIELDS * SPINS_PER_YIELD; spins++) {
      if (LOAD(w->state) == state) return;
      if (spins % SPINS_PER_YIELD) PAUSE();
      else host.yield();
    }
    STORE(b->is_awaited, true);
    // Whoever clears `is_awaited` first decides whether the lock is released.
    if (LOAD(w->state) != state || !SWAP(b->is_awaited, false)) host.acquire(b->lock, true);
  }
}

static void announce(worker *w, int state, bell *b) {
  STORE(w->state, state);
  if (LOAD(b->is_awaited) && SWAP(b->is_awaited, false)) host.release(b->lock);
}

static void work(void *argument) {
  for (worker *w = argument;;) {
    await(w, CALLED, &w->called);
    if (!change(w, CALLED, WORKING)) continue;
    w->run(w->closure, w->seat);
    announce(w, DONE, &w->done);
  }
}

static bool make_bell(bell *b) { return b->lock || ((b->lock = host.new_lock()) && host.acquire(b->lock, false)); }

static bool start(worker *w) {
  const int gil = host.take_gil(); // Python looks up the size of a stack in the interpreter
  const bool has_started = make_bell(&w->called) && make_bell(&w->done) && host.start_thread(work, w) != (unsigned long)-1;
  host.drop_gil(gil);
  if (!has_started) STORE(wanted, w - workers), STORE(w->state, ABSENT);
  return has_started;
}

static bool hire(worker *w) { return change(w, IDLE, HIRED) || (change(w, ABSENT, HIRED) && start(w)); }

static int64_t allowed_cores(void) {
#ifdef __linux__
  extern int sched_getaffinity(int, unsigned long, void *);
  uint64_t mask[MOST_WORKERS / 64];
  if (follows_cores && !sched_getaffinity(0, sizeof mask, mask)) {
    int64_t count = 0;
    for (int n = 0; n < MOST_WORKERS / 64; n++) count += __builtin_popcountll(mask[n]);
    if (count < usual) return count;
  }
#endif
  return usual;
}

// To ask takes a system call, so calls that find a worker still spinning from the last one mostly go by its answer.
static int64_t recent_cores(void) {
  const bool is_in_burst = LOAD(workers->state) == IDLE && !LOAD(workers->called.is_awaited);
  if (!is_in_burst || __atomic_sub_fetch(&cores.uses, 1, __ATOMIC_RELAXED) < 0)
    STORE(cores.count, allowed_cores()), STORE(cores.uses, USES_OF_CORES);
  return LOAD(cores.count);
}

typedef struct {
  task *run;
  void *closure;
  int64_t team;
} job;

static void take_seats(void *argument) {
  const job *j = argument;
  for (int64_t seat = lent->thread_num(); seat < j->team; seat += lent->num_threads()) j->run(j->closure, seat);
}

// Runs the seats from 0 to `team`, at once as far as there are threads. Callers may overlap.
static void run_team(task *run, void *closure, int64_t team) {
  if (team == 1) return run(closure, 0);
  // All of its threads are asked for, since it would end those that a smaller team leaves out.
  if (lent->parallel && LOAD(lent->borrower) == host.this_thread() && team <= lent->max_threads())
    return lent->parallel(take_seats, &(job){run, closure, team}, 0, 0);
  worker *hired[MOST_WORKERS];
  int64_t count = 0;
  const int64_t candidates = (team > usual ? team : recent_cores()) - 1;
  for (worker *w = workers; count < team - 1 && w - workers < candidates && w - workers < LOAD(wanted); w++) {
    if (!hire(w)) continue;
    hired[count++] = w;
    w->run = run, w->closure = closure, w->seat = count;
    announce(w, CALLED, &w->called);
  }
  run(closure, 0);
  for (int64_t seat = count + 1; seat < team; seat++) run(closure, seat);
  for (int64_t n = 0; n < count; n++)
    if (change(hired[n], CALLED, IDLE)) hired[n] = 0, run(closure, n + 1);
  for (int64_t n = 0; n < count; n++)
    if (hired[n]) await(hired[n], DONE, &hired[n]->done), STORE(hired[n]->state, IDLE);
}

// Forgets all workers, as the child of a fork must. Returns what kernels call.
void *sparsec_open_team(const services *given, openmp *others) {
  host = *given, lent = others;
  for (worker *w = workers; w < workers + MOST_WORKERS; w++)
    if (w->state != ABSENT) *w = (worker){.state = ABSENT};
  return (void *)run_team;
}

int sparsec_size_team(int64_t threads, int64_t is_of_cores) {
  usual = threads, follows_cores = is_of_cores;
  STORE(wanted, MOST_WORKERS), STORE(cores.uses, 0);
  return 0;
}
