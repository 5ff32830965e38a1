"""Runs cases on the CUDA target: on a GPU, or under the stand-in for CuPy in `emulated/`."""

import sys
from contextlib import contextmanager
from importlib import import_module
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp

from support.checks import check_unchanged, snapshot
from support.schedules import Trial
from support.systems import IS_WINDOWS

_MODULES = ("cupy", "cupyx", "cupyx.scipy", "cupyx.scipy.sparse")
_stand_ins = {}


@contextmanager
def emulation():
    """While this lasts, `cupy` is the stand-in, even where the real one is installed."""
    if IS_WINDOWS:
        pytest.skip("the emulated GPU needs mprotect and POSIX threads")
    real = {name: sys.modules.pop(name) for name in _MODULES if name in sys.modules}
    sys.modules.update(_stand_ins)
    sys.path.insert(0, str(Path(__file__).parent / "emulated"))
    _stand_ins.update({name: import_module(name) for name in _MODULES})
    del sys.path[0]
    try:
        yield _stand_ins["cupy"]
    finally:
        for name in _MODULES:
            del sys.modules[name]
        sys.modules.update(real)


@contextmanager
def torch_on_emulated_gpu():
    """While this lasts, every torch tensor passes for one on the GPU that `emulation` plays."""
    import torch

    stream = SimpleNamespace(cuda_stream=0)
    with patch.object(torch.Tensor, "is_cuda", True), patch("torch.cuda.current_stream", lambda _: stream):
        yield


def uploaded(operand):
    """The operand as CuPy holds it, with its arrays unchanged; or as it is, if CuPy has no type for it."""
    import cupy
    from cupyx.scipy import sparse

    if type(operand) is np.ndarray and operand.dtype.isnative:
        return cupy.asarray(operand)
    is_matrix = sp.issparse(operand) and operand.ndim == 2 and operand.dtype.char in "?fd"
    if not is_matrix or operand.format not in ("csr", "csc", "coo"):
        return operand
    data = cupy.asarray(operand.data)
    if operand.format == "coo":
        return sparse.coo_matrix((data, tuple(map(cupy.asarray, operand.coords))), shape=operand.shape)
    arrays = (data, cupy.asarray(operand.indices), cupy.asarray(operand.indptr))
    return getattr(sparse, f"{operand.format}_matrix")(arrays, shape=operand.shape)


def downloaded(result):
    if isinstance(result, tuple):
        return tuple(map(downloaded, result))
    if not type(result).__module__.startswith("cupy"):
        return result
    held = result.get()
    if sp.issparse(held):
        return getattr(sp, f"{held.format}_array")(held)
    return held if held.ndim else held[()]


def call(kernel, operands):
    """Call with the operands on the device, and check that they are left as they were."""
    moved = {name: uploaded(operand) for name, operand in operands.items()}
    before = snapshot({name: downloaded(operand) for name, operand in moved.items()})
    result = downloaded(kernel(moved))
    check_unchanged({name: downloaded(operand) for name, operand in moved.items()}, before)
    return result


class DeviceTrial(Trial):
    """A program that the CUDA target accepts, under its automatic schedule or under a random one."""

    def __init__(self, seed):
        for attempt in count():
            super().__init__(f"{seed}.{attempt}")
            self.case.options["target"] = "cuda"
            if self._is_accepted():
                break
        self.is_automatic = self.rng.random() < 0.5

    def compile(self):
        """What the target is documented to lack counts as a refused step."""
        import sparsec

        try:
            return super().compile()
        except (sparsec.FormatError, sparsec.OperandError) as error:
            if "the CUDA target" in str(error):
                raise sparsec.ScheduleError(str(error)) from error
            raise

    def _is_accepted(self):
        import sparsec

        try:
            return bool(self.compile())
        except sparsec.ScheduleError as error:
            if error.__cause__ is None:
                raise
            return False

    def check(self, on_step=lambda: None):
        kernel = self.compile() if self.is_automatic else self.grow(on_step)
        self.case.check(lambda operands: call(kernel, operands))


class EmulatedTrial(DeviceTrial):
    def check(self, on_step=lambda: None):
        with emulation():
            super().check(on_step)
