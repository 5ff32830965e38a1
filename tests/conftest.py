"""Settings for the whole suite."""

import os
import shutil
import tempfile

import pytest

# Most of the suite's time is the C compiler's, so only the tests marked `shipped_flags`, which include the
# generated ones, are optimised. SPARSEC_CFLAGS="" or --long runs all of it as users would.
QUICK_FLAGS = "-O0"


def pytest_addoption(parser):
    parser.addoption(
        "--long", action="store_true", help="run the generated tests at length, and every example"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "long: runs only with --long")
    config.addinivalue_line("markers", "slow: runs only if its file is named, with -m slow, or with --long")
    config.addinivalue_line("markers", "gpu: needs CuPy and an NVIDIA GPU")
    config.addinivalue_line("markers", "shipped_flags: compiles with the flags that users get")
    # xdist's workers inherit the controller's environment, and so share its cache.
    if hasattr(config, "workerinput"):
        return
    folder = tempfile.mkdtemp(prefix="sparsec-tests-")
    patch = pytest.MonkeyPatch()
    patch.setenv("SPARSEC_CACHE_DIR", folder)
    if "SPARSEC_CFLAGS" not in os.environ and not config.getoption("--long"):
        patch.setenv("SPARSEC_CFLAGS", QUICK_FLAGS)
    # PyTorch's threads spin while they wait, and would take the cores of the other workers.
    if config.getoption("numprocesses", None) and "OMP_WAIT_POLICY" not in os.environ:
        patch.setenv("OMP_WAIT_POLICY", "passive")
    config.add_cleanup(patch.undo)
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_modifyitems(config, items):
    is_bare = config.args_source is not pytest.Config.ArgsSource.ARGS and not config.getoption("markexpr")
    skipped = [] if config.getoption("--long") else ["long", "slow"] if is_bare else ["long"]
    left_out = {item for item in items if any(map(item.get_closest_marker, skipped))}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def _shipped_flags(request, monkeypatch):
    if request.node.get_closest_marker("shipped_flags") and os.environ.get("SPARSEC_CFLAGS") == QUICK_FLAGS:
        monkeypatch.delenv("SPARSEC_CFLAGS")


@pytest.fixture(scope="session")
def long(request):
    """Whether `--long` was given."""
    return request.config.getoption("--long")
