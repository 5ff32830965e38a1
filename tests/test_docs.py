"""Runs the examples in the README and the docs, and compares what they print.

A `python` block is executed, a `pycon` block is a doctest, and a `console` block holds `sparsec`
commands with their output. The blocks of a page share their variables.
"""

import doctest
import re
import shlex
from pathlib import Path

import pytest

import sparsec
from sparsec import limits
from sparsec.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
COMMAND = re.compile(r"^\$ sparsec ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)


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


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        pytest.param(*command.groups(), id=f"{page.name}:{line}")
        for page in PAGES
        for _, code, line in blocks(page, "console")
        for command in COMMAND.finditer(code)
    ],
)
def test_command(arguments, expected, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status = main(shlex.split(arguments.replace("\\\n", " ")))
    printed = capsys.readouterr()
    assert printed.out + printed.err == expected
    assert status == (2 if printed.err else 0)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("api.md", sparsec.__all__),
        ("api.md", [name for name in vars(limits) if name.isupper()]),
        ("scheduling.md", [name for name in vars(sparsec.Schedule) if not name.startswith("_")]),
    ],
    ids=["public names", "limits", "steps"],
)
def test_reference_is_complete(page, names):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []
