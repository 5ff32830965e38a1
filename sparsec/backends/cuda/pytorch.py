"""PyTorch's CUDA tensors as CuPy's arrays, and back.

DLPack makes each library's stream wait for the other's. Inside `Guest`, CuPy works on PyTorch's stream and in
its memory, so there is nothing to wait for, and an address is all that has to be handed over.
"""

from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from sparsec.backends.cuda import driver
from sparsec.backends.cuda.driver import cupy
from sparsec.backends.exchange import Array
from sparsec.frozen import frozen


@frozen(slots=True)
class _Handle:
    """A stream in CUDA's protocol, which older versions of PyTorch do not speak."""

    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


@lru_cache(maxsize=256)
def _stream(library: Any, device: int, address: int) -> Any:
    cuda = library.cuda
    if not address:
        return cuda.Stream.null
    if hasattr(cuda.Stream, "from_external"):  # since CuPy 14
        return cuda.Stream.from_external(_Handle(address))
    return cuda.ExternalStream(address, device)


class Guest:
    """While this is entered, CuPy uses a torch device, its current stream and its allocator."""

    def __init__(self, device: Any) -> None:
        self._torch, self._cupy, self._device = import_module("torch"), cupy(), device
        self._storages: dict[int, Any] = {}  # that were allocated here, by address
        self._entered = ExitStack()
        self.number: int = device.index or 0
        self.stream: int = self._torch.cuda.current_stream(device).cuda_stream

    def __enter__(self) -> "Guest":
        cuda = self._cupy.cuda
        with ExitStack() as stack:
            if driver.current_device() != self.number:
                stack.enter_context(cuda.Device(self.number))
            stack.enter_context(_stream(self._cupy, self.number, self.stream))
            stack.enter_context(cuda.using_allocator(self._allocate))
            stack.callback(_guest.reset, _guest.set(self))
            self._entered = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._entered.close()
        self._storages.clear()

    def _allocate(self, size: int) -> Any:
        try:
            storage = self._torch.UntypedStorage(size, device=self._device)
        except self._torch.cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None
        self._storages[address := storage.data_ptr()] = storage
        return self._pointer(address, size, storage)

    def _pointer(self, address: int, size: int, owner: Any) -> Any:
        cuda = self._cupy.cuda
        return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, self.number), 0)

    def array_over(self, tensor: Any) -> Array:
        """Of a contiguous tensor."""
        pointer = self._pointer(tensor.data_ptr(), tensor.nbytes, tensor)
        return self._cupy.ndarray(tuple(tensor.shape), _numpy_type(tensor.dtype), pointer)

    def tensor_over(self, array: Array) -> Any:
        """A tensor like any other of PyTorch's, and no view, if `array` was allocated here; else None."""
        if (storage := self._storages.get(array.data.ptr)) is None:
            return None
        empty = self._torch.empty(0, dtype=_torch_type(array.dtype), device=self._device)
        return empty.set_(storage, 0, array.shape, [stride // array.itemsize for stride in array.strides])


_guest = ContextVar[Guest | None]("guest", default=None)


@cache
def _numpy_type(dtype: Any) -> Any:
    return np.dtype(str(dtype).removeprefix("torch."))


@cache
def _torch_type(dtype: Any) -> Any:
    return getattr(import_module("torch"), dtype.name)


def as_array(tensor: Any) -> Array:
    tensor = tensor.resolve_neg()
    if (guest := _guest.get()) and tensor.is_contiguous():
        return guest.array_over(tensor)
    return cupy().from_dlpack(tensor.detach())


def as_tensor(array: Array) -> Any:
    own = guest.tensor_over(array) if (guest := _guest.get()) else None
    return import_module("torch").from_dlpack(array) if own is None else own
