"""The wheel holds everything, and the package finds its data wherever it lies."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import sparsec

CHECKOUT = Path(__file__).resolve().parents[1]
SHIPPED = {"sparsec": "sparsec", "grammar": "sparsec/grammar", "csrc_runtime": "sparsec/csrc_runtime"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A copy of the project with a new sub-package, grammar and header that no list mentions."""
    root = tmp_path_factory.mktemp("project")
    for name in SHIPPED:
        shutil.copytree(CHECKOUT / name, root / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("setup.cfg", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, root)
    (root / "sparsec/added/deeper").mkdir(parents=True)
    for name in ("sparsec/added/__init__.py", "sparsec/added/deeper/__init__.py", "README.md"):
        (root / name).touch()
    (root / "grammar/added.lark").write_text("start:")
    (root / "csrc_runtime/added.h").write_text("int added;")
    return root


@pytest.fixture(scope="module")
def installed(project, tmp_path_factory):
    """The unpacked wheel of that copy."""
    root = tmp_path_factory.mktemp("installed")
    script = f"from setuptools.build_meta import build_wheel; build_wheel({str(root)!r})"
    done = subprocess.run([sys.executable, "-c", script], cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(next(root.glob("*.whl"))) as wheel:
        wheel.extractall(root)
    return root


def files_under(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder).as_posix() for path in paths}


def test_the_wheel_holds_every_file(project, installed):
    expected = {f"{place}/{file}" for name, place in SHIPPED.items() for file in files_under(project / name)}
    assert {f"sparsec/{file}" for file in files_under(installed / "sparsec")} == expected


def test_the_wheel_has_the_packages_version(installed):
    assert f"Version: {sparsec.__version__}\n" in next(installed.glob("*.dist-info/METADATA")).read_text()


def test_the_wheel_declares_the_command(installed):
    entry_points = next(installed.glob("*.dist-info/entry_points.txt")).read_text()
    assert "sparsec = sparsec.cli.main:main" in entry_points


@pytest.mark.parametrize("layout", ["project", "installed"])
def test_data_is_found_from_another_folder(layout, request, tmp_path):
    root = request.getfixturevalue(layout)
    script = (
        f"import sys; sys.path.insert(0, {str(root)!r}); from sparsec import resources; "
        "print(resources.grammar('added'), resources.runtime_headers()['added.h'])"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "start: int added;\n", done.stderr
