"""Measures a call without a clock: the points that its loops visit, and the memory that it holds.

    cost = measure("y[i] = A[i,j] * x[j]", {"A": A, "x": x}, Budget(points=10**7, bytes=10**8))

A point is one iteration of one loop, at any depth; a vector is one iteration, in `gemm` as well. The kernels
that convert operands count too. What NumPy packs does not, nor do the support library's searches, nor its
loops that sort and move memory which has been counted.
"""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from unittest import mock

import numpy as np

import sparsec
from sparsec import pipeline, resources
from sparsec.analysis.tiles import BUILT_IN
from sparsec.backends.c import loader, pool
from sparsec.ir import loops as ir
from sparsec.ir.dtypes import BOOL
from sparsec.ir.loops import visit
from sparsec.runtime import dispatch, state

_COUNTERS = ("points", "most_points", "held", "peak", "most_bytes", "refused", "call")
_MICRO_KERNELS = {f"sc_{name}" for name in BUILT_IN}

# Kernels reach the counters through their allocator, so their C holds no address and can be cached.
_VISIT = "int64_t *counters = allocator->state; return (counters[0] += points) > counters[1];"

_ALLOCATOR = f"""
#include <stdint.h>
#include <stdlib.h>

static struct {{ int64_t {", ".join(_COUNTERS)}; }} meter;

// The result of one call may be freed during a later one, which must not be credited with it.
typedef struct {{ int64_t bytes, call; }} header;

static void *resize(void *state, void *data, int64_t bytes) {{
  (void)state;
  header *old = data ? (header *)data - 1 : 0;
  int64_t others = meter.held - (old && old->call == meter.call ? old->bytes : 0);
  if (!bytes) return meter.held = others, free(old), (void *)0;
  if (bytes > meter.most_bytes - others) return meter.refused = bytes, (void *)0;
  header *block = realloc(old, sizeof *block + bytes);
  if (!block) return 0;
  *block = (header){{bytes, meter.call}};
  meter.held = others + bytes;
  if (meter.held > meter.peak) meter.peak = meter.held;
  return block + 1;
}}

static const struct {{
  void *(*resize)(void *, void *, int64_t);
  void *state;
}} allocator = {{resize, &meter}};

const void *get_allocator(void) {{ return &allocator; }}
void *get_counters(void) {{ return &meter; }}
void *allocate(int64_t bytes) {{ return resize(0, 0, bytes); }}
int release(void *data) {{ return resize(0, data, 0) != 0; }}
"""


@dataclass(frozen=True)
class Budget:
    points: int = 10**8
    bytes: int = 2**29


@dataclass(frozen=True)
class Cost:
    points: int
    bytes: int  # the most that were held at once, with the results and without the operands
    result: object


class OverBudget(AssertionError):  # noqa: N818 (it reads as a verdict)
    pass


def gradients(program, operands, cotangent, **options):
    return sparsec.compile(program).vjp(cotangent, operands, **options)


def measure(program, operands, budget=None, call=sparsec.evaluate, **options):
    """The `Cost` of `call` on one thread. It stops with `OverBudget` once `budget` is spent."""
    budget = budget or Budget()
    with _metering() as meter:
        counters = meter.start(budget)
        try:
            result = call(program, operands, **options, threads=1)
        except MemoryError:
            if counters["points"] > budget.points:
                raise OverBudget(f"it visits more than {budget.points:,} points") from None
            if counters["refused"]:
                asked = f"it asks for {counters['refused']:,} bytes at once"
                raise OverBudget(f"{asked}, and would then hold more than {budget.bytes:,}") from None
            raise
        return Cost(int(counters["points"]), int(counters["peak"]), result)


class _Meter(pool.Pool):
    def __init__(self):
        self.allocator = loader.load(_ALLOCATOR, "get_allocator", [], "pointer")()
        self._allocate = loader.load(_ALLOCATOR, "allocate", ["int64"], "pointer")
        self._free = loader.load(_ALLOCATOR, "release", ["pointer"])
        self.release = lambda: None
        layout = np.dtype([(name, np.int64) for name in _COUNTERS])
        memory = loader.load(_ALLOCATOR, "get_counters", [], "pointer")()
        self._counters = np.frombuffer(loader.owned(memory, layout.itemsize, lambda _: None), layout)

    def start(self, budget):
        """The counters, as a record that follows them."""
        given = {"most_points": budget.points, "most_bytes": budget.bytes}
        given["call"] = self._counters["call"][0] + 1
        self._counters[0] = tuple(given.get(name, 0) for name in _COUNTERS)
        return self._counters[0]


_meter = cache(_Meter)


def _count_points(module):
    """A pass that makes each loop count its iterations, and give up as if out of memory past the budget."""
    (entry,) = module.entries
    allocator = entry.parameters[-2]
    parameters = ir.Var("allocator", allocator.dtype), ir.Var("points")
    function = ir.Procedure("sc_visit", parameters, BOOL, (ir.Verbatim(_VISIT),))

    def spend(points):
        return ir.Check(ir.call(function.name, allocator, points, dtype=BOOL), ir.Named("SC_NO_MEMORY"))

    def counted(statement):
        match statement:
            case ir.For() | ir.While():
                return [replace(statement, body=(spend(1), *statement.body))]
            case ir.Do(ir.Call(name, arguments, of=ir.Vector(lanes=lanes))) if name in _MICRO_KERNELS:
                extents = takewhile(lambda argument: not isinstance(argument.dtype, ir.Pointer), arguments)
                return [spend(ir.ceiling(ir.product(extents), lanes)), statement]
        return None

    module = visit.map_entries(module, lambda body: visit.expand(body, counted))
    return replace(module, functions=(*module.functions, function), allocates=True)


def _forget_kernels():
    state.cached_state.cache_clear()
    dispatch._copier.cache_clear()


@contextmanager
def _metering():
    """A counting kernel would crash on the usual allocator, so no cache may give one to another caller."""
    # So late that counting changes no other pass's choices, but while a check can still become a jump.
    passes = list(pipeline.LOOP_PASSES.items())
    passes.insert(list(pipeline.LOOP_PASSES).index("exits"), ("points", _count_points))
    extensions = [*resources.EXTENSIONS, f"{__name__} {Path(__file__).stat().st_mtime_ns}"]
    with ExitStack() as stack:
        _forget_kernels()
        stack.callback(_forget_kernels)
        stack.enter_context(mock.patch.dict(pipeline.LOOP_PASSES, passes, clear=True))
        stack.enter_context(mock.patch.object(resources, "EXTENSIONS", extensions))
        stack.enter_context(mock.patch.multiple(pool, shared=_meter, POOLED_BYTES=1))
        yield _meter()
