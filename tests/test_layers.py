"""Imports run one way along the pipeline."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import sparsec

ROOT = Path(sparsec.__file__).parent
# A part may import those before it.
ORDER = [
    *("errors", "limits", "resources", "dtypes", "target", "abi", "algebra", "grammars", "definitions"),
    *("loops", "formats", "tuning", "variant", "stages", "artifact"),
    *("notation", "gradients", "plan", "blocks", "schedule", "lower", "emit", "pipeline"),
    *("runtime", "cuda", "files", "blockwise", "api", "nn", "torch", "__init__", "cli", "__main__"),
]
COMPILER = ORDER[ORDER.index("notation") : ORDER.index("runtime")]


def part(module):
    return (*module.split("."), "__init__")[1]


def imported(node):
    """The modules of sparsec that are imported when `node` runs, so not in functions or for type checking."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names if alias.name.partition(".")[0] == "sparsec")
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        if node.module == "sparsec":
            yield from (f"sparsec.{alias.name}" if alias.name in ORDER else "sparsec" for alias in node.names)
        elif node.module.startswith("sparsec."):
            yield node.module
    elif not isinstance(node, ast.FunctionDef) and "TYPE_CHECKING" not in ast.unparse(
        getattr(node, "test", ast.Pass())
    ):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


def imports_of(name):
    paths = (ROOT / name).rglob("*.py") if (ROOT / name).is_dir() else [ROOT / f"{name}.py"]
    return {module for path in paths for module in imported(ast.parse(path.read_text(encoding="utf-8")))}


def test_every_part_has_its_place():
    assert {path.relative_to(ROOT).with_suffix("").parts[0] for path in ROOT.rglob("*.py")} == set(ORDER)


@pytest.mark.parametrize("name", ORDER)
def test_a_part_imports_only_earlier_ones(name):
    assert {module for module in imports_of(name) if ORDER.index(part(module)) > ORDER.index(name)} == set()


def test_the_c_printer_knows_nothing_of_tensors():
    assert {part(module) for module in imports_of("emit")}.isdisjoint(
        ["formats", *COMPILER[: COMPILER.index("emit")]]
    )


def test_importing_sparsec_loads_neither_the_compiler_nor_a_parser():
    command = [sys.executable, "-c", "import sys, sparsec; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    ours = {module for module in loaded if module.startswith("sparsec.") and part(module) in COMPILER}
    assert ours <= {"sparsec.schedule", "sparsec.schedule.language"}
    assert not {"lark", "torch", "dask", "cupy"} & set(loaded)
