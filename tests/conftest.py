"""Settings for the whole suite."""

import shutil
import tempfile

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--long", action="store_true", help="run the generated tests at length, and every example"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "long: runs only with --long")
    # xdist's workers inherit the controller's environment, and so share its cache.
    if hasattr(config, "workerinput"):
        return
    folder = tempfile.mkdtemp(prefix="sparsec-tests-")
    patch = pytest.MonkeyPatch()
    patch.setenv("SPARSEC_CACHE_DIR", folder)
    config.add_cleanup(patch.undo)
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture(scope="session")
def long(request):
    """Whether `--long` was given."""
    return request.config.getoption("--long")
