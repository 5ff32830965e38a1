"""A contender in a process of its own.

The process is stopped whenever it is not asked something, because the idle threads of OpenMP and
BLAS spin, and would take cores from whoever is being timed. Windows has no signal for that.
"""

import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Connection
from typing import Any

import contenders
import memory
import numpy as np
import scipy.sparse as sp
from inputs import Input, values
from numpy.typing import NDArray
from workloads import UnsuitableInputError, Workload

Digest = list[NDArray[Any]]


class ContenderError(Exception):
    """A contender raised an error, died, or gave a wrong result."""


def _digest(result: Any) -> Digest:
    """Of a matrix, a weighted sum of each row, which is cheap to send and depends on where the values are.

    A list of arrays is sent whole.
    """
    if isinstance(result, list):
        return result
    if not sp.issparse(result) and np.ndim(result) < 2:
        return [np.atleast_1d(result)]
    weights = values(result.shape[1], dtype=np.float64)
    # A dense `@` would wake the threads of BLAS just before the timing.
    return [result @ weights if sp.issparse(result) else np.einsum("ij,j->i", result, weights)]


class _Contender:
    """The contender's side."""

    def __init__(self, contender: str) -> None:
        self._contender = contender

    def _prepare(self, workload: Workload, source: Input) -> bool:
        self._operands = workload.operands(source)
        prepared = contenders.prepare(self._contender, workload, self._operands)
        if prepared is not None:
            self._call, self._export = prepared
        return prepared is not None

    def load(self, workload: Workload, source: Input) -> Digest | None:
        if not self._prepare(workload, source):
            return None
        if self._contender.startswith(contenders.PLAIN):
            self._call()  # later calls, which are timed, may compile and run other kernels than the first
        return _digest(self._export(self._call()))

    def footprint(self, workload: Workload, source: Input) -> memory.Footprint | None:
        if not memory.MEASURABLE or not self._prepare(workload, source):
            return None
        added, result = memory.added_peak(self._call)
        return memory.Footprint(added, memory.size(self._export(result)))

    def measure(self, seconds: float) -> float:
        marks = [time.perf_counter()]
        while len(marks) < 2 or marks[-1] - marks[0] < seconds:
            self._call()
            marks.append(time.perf_counter())
        return statistics.median(np.diff(marks).tolist())


def _serve(contender: str, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    state = _Contender(contender)
    while True:
        method, *arguments = pipe.recv()
        try:
            pipe.send(getattr(state, method)(*arguments))
        except UnsuitableInputError as error:
            pipe.send(error)
        except Exception as error:
            pipe.send(ContenderError(f"{type(error).__name__}: {error}"))


class Worker:
    """The parent's side."""

    def __init__(self, contender: str) -> None:
        self.contender = contender
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(self.contender, far_end))
        self._process.start()
        far_end.close()
        self._signal("SIGSTOP")

    def _signal(self, name: str) -> None:
        assert self._process.pid is not None
        if hasattr(signal, name):
            os.kill(self._process.pid, getattr(signal, name))

    def _ask(self, *request: Any) -> Any:
        try:
            self._signal("SIGCONT")
            self._pipe.send(request)
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            self._start()
            raise ContenderError("its process died") from None
        self._signal("SIGSTOP")
        if isinstance(answer, Exception):
            raise answer
        return answer

    def load(self, workload: Workload, source: Input) -> Digest | None:
        """Prepare a call, and return a digest of its result. None if the contender lacks the workload."""
        return self._ask("load", workload, source)

    def footprint(self, workload: Workload, source: Input) -> memory.Footprint | None:
        """Prepare a call, and measure the memory of its first run. None where that cannot be done."""
        return self._ask("footprint", workload, source)

    def measure(self, seconds: float) -> float:
        """Repeat the loaded call for about that long, and return its median time."""
        return self._ask("measure", seconds)

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


@contextmanager
def started(*names: str) -> Iterator[list[Worker]]:
    """A fresh process for each of these contenders."""
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Worker(name))) for name in names]
