"""Lets Ctrl-C reach a running kernel.

Python's own handler only takes a note, which nothing reads until the kernel returns. So during a long call,
another handler raises a flag that the kernel polls. Afterwards the signal is sent again, to Python's.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from sparsec.backends.c import loader
from sparsec.backends.exchange import Array
from sparsec.backends.interface import Run

_SOURCE = """
#include <signal.h>

static volatile int raised;
static const int never;
static int is_watching;

static void note(int number) {
  raised = number;
#ifdef _WIN32
  signal(number, note); // or a second Ctrl-C would end the process
#endif
}

const volatile int *sparsec_flag(long long is_main) { return is_main ? &raised : &never; }

#ifdef _WIN32
static void (*theirs)(int);

int sparsec_watch(void) {
  theirs = signal(SIGINT, note);
  is_watching = theirs != SIG_IGN && theirs != SIG_DFL;
  if (!is_watching) signal(SIGINT, theirs);
  return is_watching;
}

static void restore(void) { signal(SIGINT, theirs); }
#else
static struct sigaction theirs;

int sparsec_watch(void) {
  sigaction(SIGINT, 0, &theirs);
  if (theirs.sa_handler == SIG_IGN || theirs.sa_handler == SIG_DFL) return 0;
  const struct sigaction ours = {.sa_handler = note, .sa_flags = SA_RESTART};
  return is_watching = !sigaction(SIGINT, &ours, 0);
}

static void restore(void) { sigaction(SIGINT, &theirs, 0); }
#endif

int sparsec_unwatch(void) {
  if (is_watching) restore();
  const int number = raised;
  raised = is_watching = 0;
  return number ? raise(number) : 0;
}
"""


@cache
def handler() -> tuple[Callable[..., Any], ...]:
    """The functions that give the flag, put the handler in place, and take it away."""
    flag = loader.load(_SOURCE, "sparsec_flag", ["int64"], "pointer")
    return flag, *(loader.load(_SOURCE, f"sparsec_{name}", []) for name in ("watch", "unwatch"))


def interruptible(caller: Callable[[object], Run]) -> Run:
    """`caller` gives a function that runs the kernel with some flag. Only the main thread gets signals."""
    flag, watch, unwatch = handler()
    watched, unwatched = caller(flag(1)), caller(flag(0))

    def run(arrays: Sequence[Array], threads: int | None) -> int:
        if threading.current_thread() is not threading.main_thread():
            return unwatched(arrays, threads)
        try:
            watch()
            return watched(arrays, threads)
        finally:
            unwatch()

    return run
