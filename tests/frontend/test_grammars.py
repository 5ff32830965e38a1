"""The parsers that ship ready made."""

import io

import lark
import pytest

from sparsec import resources
from sparsec.frontend import grammars

SAMPLES = {"notation": "y[i] = -A[i,j] ** 2 * x[j] where j < i", "einsum": "ij,...j->i", "format": "bsr(2,3)"}
SAMPLES["schedule"] = "split(i, io, ii, 4); parallel(io)"


@pytest.mark.parametrize("name", sorted(path.stem for path in resources.folder("grammar").glob("*.lark")))
def test_the_tables_are_those_of_the_grammar(name):
    stem = grammars._tables_file(name).name.partition("-lark-")[0]
    assert list(resources.folder("grammar").glob(f"tables/{stem}-*")), "call grammars.write_tables()"
    built = lark.Lark.load(io.BytesIO(grammars._build_tables(name)))
    assert grammars._parser(name).parse(SAMPLES[name]) == built.parse(SAMPLES[name])
