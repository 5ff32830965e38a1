"""Finds CuPy and a GPU, and compiles modules for it."""

import sys
from functools import lru_cache
from importlib import import_module
from typing import Any

from sparsec.errors import ToolchainError


def cupy() -> Any:
    try:
        return sys.modules.get("cupy") or import_module("cupy")  # each call asks several times
    except ImportError:
        raise ToolchainError(
            'target="cuda" needs CuPy, which cannot be imported; install the extra for your CUDA, with '
            '`pip install "sparsec[cuda12]"` or `"sparsec[cuda13]"`'
        ) from None


def current_device() -> int:
    runtime = cupy().cuda.runtime
    try:
        problem = None if runtime.getDeviceCount() else "CuPy finds none"
    except RuntimeError as error:  # as CUDARuntimeError is
        problem = f"CuPy reports {error}"
    if problem:
        raise ToolchainError(f'target="cuda" needs an NVIDIA GPU and its driver, and {problem}')
    return int(runtime.getDevice())


@lru_cache(maxsize=256)
def _module(library: Any, source: str) -> Any:
    return library.RawModule(code=source, options=("--std=c++17",))


def function(source: str, name: str) -> Any:
    """NVRTC compiles `source` at the first request, and CuPy keeps the result in a cache of its own."""
    library = cupy()
    try:
        return _module(library, source).get_function(name)
    except library.cuda.compiler.CompileException as error:
        raise ToolchainError(f"NVRTC could not build the kernel:\n{str(error)[:4000]}") from None
    except (ImportError, OSError, RuntimeError) as error:
        raise ToolchainError(f"CuPy could not load NVRTC or the kernel: {error}") from None
