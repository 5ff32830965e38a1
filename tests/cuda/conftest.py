"""A test that takes `cupy` runs twice: emulated, and on a GPU if there is one."""

import pytest

from support.devices import emulation


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs CuPy and an NVIDIA GPU")


@pytest.fixture
def emulated():
    with emulation() as cupy:
        yield cupy


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def cupy(request):
    if request.param == "emulated":
        return request.getfixturevalue("emulated")
    real = pytest.importorskip("cupy")
    if not real.is_available():
        pytest.skip("there is no GPU")
    return real
