"""Runs the examples in the README and the docs, and compares what they print.

A `python` block is executed, a `pycon` block is a doctest, and a `console` block holds shell commands
with their output, in which `...` stands for anything. The Python blocks of a page share their
variables, and its commands share a folder.
"""

import doctest
import re
import shlex
import subprocess
from pathlib import Path

import pytest

import sparsec
from sparsec import limits
from sparsec.cli.main import main
from sparsec.cli.parsers import COMMANDS, parser_for

ROOT = Path(__file__).parents[1]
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
        ("scheduling.md", [name for name in vars(sparsec.Schedule) if not name.startswith("_")]),
    ],
    ids=["public names", "limits", "steps"],
)
def test_reference_is_complete(page, names):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []
