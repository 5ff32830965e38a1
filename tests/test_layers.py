"""Imports run one way along the pipeline, and each module keeps to the public names of the others.

An import counts wherever it stands: at the top, inside a function, or under `TYPE_CHECKING`.
"""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import sparsec

ROOT = Path(sparsec.__file__).parents[1]
# A part may import those before it.
ORDER = [
    *("frozen", "errors", "limits", "forks", "resources", "tuning", "cache", "ir", "definitions"),
    *("frontend", "formats", "analysis", "plan", "schedule", "lower", "passes", "backends"),
    *(
        "compilation",
        "pipeline",
        "runtime",
        "interop",
        "files",
        "api",
        "nn",
        "torch",
        "__init__",
        "cli",
        "__main__",
    ),
]
DOCUMENTED = ("_meta", "_indices", "_values")  # by Dask and PyTorch, in spite of their names
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in sorted((ROOT / "sparsec").rglob("*.py"))
}


def part(module):
    return (*module.split("."), "__init__")[1]


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in TREES else node.module for name in names)


IMPORTS = {module: sorted(TREES.keys() & imported(tree)) for module, tree in TREES.items()}


def imports_into(importer, parts):
    """The imports of the part `importer` that lead into one of `parts`."""
    modules = [module for module in IMPORTS if part(module) == importer]
    assert modules
    return [f"{module} -> {other}" for module in modules for other in IMPORTS[module] if part(other) in parts]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def places(is_wrong):
    nodes = ((module, node) for module, tree in TREES.items() for node in ast.walk(tree))
    return [f"{module}:{node.lineno}: {ast.unparse(node)}" for module, node in nodes if is_wrong(node)]


def test_every_part_has_its_place():
    assert set(map(part, TREES)) == set(ORDER)


@pytest.mark.parametrize("name", ORDER)
def test_a_part_imports_only_earlier_ones(name):
    assert imports_into(name, ORDER[ORDER.index(name) + 1 :]) == []


def test_no_modules_import_each_other_in_a_circle():
    try:
        order = list(TopologicalSorter(IMPORTS).static_order())
    except CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))
    assert order.index("sparsec.pipeline") < order.index("sparsec.runtime.variants")  # which imports it late


def test_the_passes_know_nothing_of_tensors():
    assert imports_into("passes", ORDER[ORDER.index("definitions") : ORDER.index("passes")]) == []


def test_the_back_ends_know_nothing_of_the_stages_before_them():
    assert imports_into("backends", {"frontend", "analysis", "plan", "schedule", "passes", "lower"}) == []


def test_no_private_name_is_imported():
    def is_wrong(node):
        if not isinstance(node, ast.ImportFrom):
            return False
        return any(map(is_private, [*node.module.split("."), *(alias.name for alias in node.names)]))

    assert places(is_wrong) == []


def test_no_code_uses_a_private_attribute_of_another_object():
    def is_wrong(node):
        match node:
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr" | "setattr" | "hasattr"), [owner, ast.Constant(str(name)), *_]
            ):
                is_own = ast.unparse(owner) in ("self", "cls", "super()")
                return is_private(name) and not is_own and name not in DOCUMENTED
        return False

    assert places(is_wrong) == []


def test_importing_sparsec_loads_neither_the_compiler_nor_a_parser():
    command = [sys.executable, "-c", "import sys, sparsec; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    compiler = {"frontend", "analysis", "plan", "schedule", "passes", "lower", "compilation", "pipeline"}
    ours = {module for module in loaded if module.startswith("sparsec.") and part(module) in compiler}
    assert ours <= {"sparsec.frontend", "sparsec.frontend.grammars"}  # which imports Lark only to parse
    assert not {"lark", "torch", "dask", "cupy"} & set(loaded)
