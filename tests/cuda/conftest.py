"""A test that takes `cupy` runs twice: emulated, and on a GPU if there is one."""

import pytest

from support.devices import emulation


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
