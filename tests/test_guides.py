"""What the guides say outside of runnable blocks: the patches of CONTRIBUTING.md, and tables."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec

ROOT = Path(__file__).parents[1]
FROM_SCIPY = (ROOT / "docs" / "coming-from.md").read_text(encoding="utf-8").split("\n## ")[1]
WITH_THE_PATCHES = """
import numpy as np, pytest, scipy.sparse as sp, sparsec

D = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, 0, -3, 4], [0, 5, 0, 0]])
A, x = sp.csr_array(D), np.arange(4.0)

skyline = "(i, j) -> (i: dense, j: skyline)"
S = sparsec.tensor(A, skyline)
assert S.nnz == 6
assert np.array_equal(sparsec.evaluate("y[i] = S[i,j] * x[j] + S[i,i]", S=S, x=x), D @ x + D.diagonal())
C = sparsec.evaluate("C[i,j] = S[i,j] + A[j,i]", S=S, A=A, formats={"C": skyline})
assert np.array_equal(C.toarray(), D + D.T)

assert np.allclose(sparsec.evaluate("C[i,j] = tan(A[i,j])", A=A).data, np.tan(A.data))
tan = sparsec.compile("y[i] = tan(x[i])")
assert np.allclose(tan(x=x + 1j), np.tan(x + 1j))
assert np.allclose(tan.vjp(np.ones(4), x=x)["x"], np.cos(x) ** -2)

spmv = lambda schedule: sparsec.compile("y[i] = A[i,j] * x[j]", A=A, x=x, schedule=schedule).source
assert spmv("parallel(i)") != spmv("parallel(i); serial(i)") == spmv("")
with pytest.raises(sparsec.ScheduleError, match="serial already"):
    spmv("serial(i)")
"""


def patch(path, lines):
    """Lines are added where the others stand, which must be in one place. With no others, the file is new."""
    old, new = ("".join(line[1:] for line in lines if line[0] in signs) for signs in (" ", " +"))
    text = path.read_text(encoding="utf-8") if old else ""
    assert text.count(old) == 1, f"CONTRIBUTING.md quotes lines that {path.name} no longer has once:\n{old}"
    path.write_text(text.replace(old, new), encoding="utf-8")


def test_the_recipes_for_contributors(tmp_path):
    for name in ("sparsec", "grammar", "csrc_runtime"):
        shutil.copytree(ROOT / name, tmp_path / name)
    guide = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    for name, lines in re.findall(r"^\+\+\+ (.*)\n((?:(?!\+\+\+)[ +].*\n)+)", guide, re.M):
        patch(tmp_path / name, lines.splitlines(keepends=True))
    command = [sys.executable, "-c", WITH_THE_PATCHES]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("theirs", "ours"), re.findall(r"^\| `(.*)` \| `(.*)` \|$", FROM_SCIPY, re.M))
def test_the_table_for_scipys_users(theirs, ours):
    rng = np.random.default_rng(0)
    operands = {name: sp.random_array((6, 6), density=0.4, format="csr", rng=rng) for name in "AB"}
    operands |= {name: rng.random(6) for name in "xz"} | {name: rng.random((6, 2)) for name in "UV"}
    operands["rows"] = np.array([4, 0, 4])
    used = {name: value for name, value in operands.items() if f"{name}[" in ours}
    results = eval(theirs, {"sp": sp, **operands}), sparsec.evaluate(ours, used)
    np.testing.assert_allclose(*(result.toarray() if sp.issparse(result) else result for result in results))
