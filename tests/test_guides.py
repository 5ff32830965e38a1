"""What the guides say outside of runnable blocks: quoted code, paths and tables."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.ir.formats import Level

ROOT = Path(__file__).parents[1]
FROM_SCIPY = (ROOT / "docs" / "coming-from.md").read_text(encoding="utf-8").split("\n## ")[1]
GUIDE = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")


def test_the_code_that_the_contributors_guide_quotes_is_in_the_file_that_it_links():
    quoted, path = 0, None
    for link, code in re.findall(r"\]\((tests/\S+\.py)\)|^```py\n(.*?)^```$", GUIDE, re.M | re.S):
        if link:
            path = ROOT / link
        else:
            assert code in path.read_text(encoding="utf-8"), f"{path.name} no longer has:\n{code}"
            quoted += 1
    assert quoted == GUIDE.count("\n## Adding ")


def test_the_files_that_the_contributors_guide_names_exist():
    paths = re.findall(r"[`(]((?:sparsec|tests|csrc_runtime|docs)/[\w/.]*)[`)#]", GUIDE)
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_the_members_of_a_level_that_it_lists_exist():
    section = GUIDE.partition("## Adding a level")[2].partition("\n## ")[0]
    names = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", section, re.M)))
    assert names and [name for name in names if not hasattr(Level, name)] == []


@pytest.mark.parametrize(("theirs", "ours"), re.findall(r"^\| `(.*)` \| `(.*)` \|$", FROM_SCIPY, re.M))
def test_the_table_for_scipys_users(theirs, ours):
    rng = np.random.default_rng(0)
    operands = {name: sp.random_array((6, 6), density=0.4, format="csr", rng=rng) for name in "AB"}
    operands |= {name: rng.random(6) for name in "xz"} | {name: rng.random((6, 2)) for name in "UV"}
    operands["rows"] = np.array([4, 0, 4])
    used = {name: value for name, value in operands.items() if f"{name}[" in ours}
    results = eval(theirs, {"sp": sp, **operands}), sparsec.evaluate(ours, used)
    np.testing.assert_allclose(*(result.toarray() if sp.issparse(result) else result for result in results))
