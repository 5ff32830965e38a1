"""Runs the examples in the README and the docs, and compares what they print.

A `python` block is executed, a `pycon` block is a doctest, and a `console` block holds shell commands
with their output, in which `...` stands for anything. The Python blocks of a page share their
variables, and its commands share a folder.
"""

import doctest
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import sparsec
from sparsec import limits, pipeline
from sparsec.cli.main import main
from sparsec.cli.parsers import COMMANDS, parser_for
from support.systems import needs_shell

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "sparsec"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
OPTIONAL = re.compile(
    r"^(?:>>> )?(?:import|from) .*?\b(?<!scipy\.)(dask|sparse|torch|torch_geometric)\b", re.M
)
COMMAND = re.compile(r"^\$ (.*<<'EOF'\n(?:.*\n)*?EOF|(?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)


def blocks(page, *languages):
    """The language, code and line number of each block."""
    text = page.read_text(encoding="utf-8")
    return [
        (found[1], found[2], text.count("\n", 0, found.start(2)))
        for found in BLOCK.finditer(text)
        if found[1] in languages
    ]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python", "pycon")], ids=lambda p: p.name)
@pytest.mark.slow
def test_python(page, tmp_path, monkeypatch):
    for _, code, _ in blocks(page, "python", "pycon"):
        for package in OPTIONAL.findall(code):
            pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    variables, failures = {}, []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    for language, code, line in blocks(page, "python", "pycon"):
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), variables)
        else:
            test = doctest.DocTestParser().get_doctest(code, variables, page.name, str(page), line)
            runner.run(test, out=failures.append, clear_globs=False)
            variables = test.globs
    assert not failures, "".join(failures)


def run(command, capsys):
    """What a command prints. `sparsec` runs in this process, and anything else in a shell."""
    if not command.startswith("sparsec "):
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout
    words = shlex.split(command.replace("\\\n", " "))[1:]
    words, target = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)
    status, (out, err) = main(words), capsys.readouterr()
    assert status == (2 if err else 0), err
    if target is None:
        return out + err
    Path(target).write_text(out, encoding="utf-8")
    return err


@needs_shell
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "console")], ids=lambda p: p.name)
def test_commands(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _, code, line in blocks(page, "console"):
        for command, expected in COMMAND.findall(code):
            printed = run(command, capsys)
            if not re.fullmatch(".*".join(map(re.escape, expected.split("..."))), printed, re.S):
                assert printed == expected, f"in the block at {page.name}:{line}"


def test_every_flag_is_documented():
    text = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    spellings = [a.option_strings for command in (None, *COMMANDS) for a in parser_for(command)._actions]
    assert [flags for flags in spellings if flags and not any(f"`{flag}" in text for flag in flags)] == []


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("api.md", sparsec.__all__),
        ("reliability.md", [name for name in vars(limits) if name.isupper()]),
    ],
    ids=["public names", "limits"],
)
def test_reference_is_complete(page, names):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []


def table(page, heading):
    """The lines of the first table under a heading."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").partition(f"# {heading}\n")[2]
    return re.search(r"(?:^\|.*\n)+", text, re.M)[0].splitlines()


def column(page, heading, number):
    """The code spans in one column of that table."""
    cells = (row.split("|")[number + 1] for row in table(page, heading)[2:])
    return [name for cell in cells for name in re.findall(r"`(.+?)`", cell)]


def test_the_table_of_steps_is_their_reference():
    # A new process has none of the steps that other tests define.
    code = "from sparsec.schedule.language import reference; print(reference())"
    printed = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout
    assert table("scheduling.md", "Steps") == printed.splitlines(), f"paste what this prints: {code}"


def test_every_stage_is_listed_in_order():
    assert column("cli.md", "Printing C", 1) == list(pipeline.STAGES)
    assert column("architecture.md", "Stages", 0) == [s for s in pipeline.STAGES if s not in ("loops", "all")]


def test_the_architecture_maps_every_package():
    parts = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("[!_]*.py")}
    assert {name.rstrip("/") for name in column("architecture.md", "Packages", 0)} == parts


def test_the_architecture_names_only_files_that_exist():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`([\w/]+(?:/|\.py|\.h))`", text)
    assert [path for path in paths if not (ROOT / path).exists() and not (PACKAGE / path).exists()] == []
