"""Exported functions, called from C and C++ programs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from sparsec.backends.c import toolchain
from support.processes import has_openmp

SPMV = "y[i] = A[i,j] * x[j]"
FLAGS = ["-O1", "-fwrapv", "-fno-strict-aliasing", "-Wall", "-Wextra", "-Werror", "-Wno-psabi"]
# A is [[1, 0, 2], [0, 3, 0]], and B is its transpose.
PRELUDE = r"""
#include <assert.h>
#include <string.h>
#define HOLDS(array, type, ...) \
  do { type held[] = {__VA_ARGS__}; assert(!memcmp(array, held, sizeof held)); } while (0)
int32_t A_pos[] = {0, 2, 3}, A_crd[] = {0, 2, 1}, B_pos[] = {0, 1, 2, 3}, B_crd[] = {0, 1, 0};
double A_vals[] = {1, 2, 3}, B_vals[] = {1, 3, 2}, x[] = {1, 2, 3};
"""


@pytest.fixture
def export(output):
    def run(name, *arguments):
        assert output(*arguments, "-o", f"{name}.c", "--header", f"{name}.h", "--name", name) == ""
        return Path(f"{name}.h").read_text()

    return run


def build(*command):
    if toolchain.current().findings.compiler.is_zig:
        pytest.skip("zig takes minutes to link its first program")
    done = subprocess.run([*command, *FLAGS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def check(body, before="", flags=()):
    """Link every exported kernel with a `main` that includes every header twice, and run it."""
    sources = sorted(map(str, Path().glob("*.c")))
    includes = "".join(f'#include "{source[:-1]}h"\n' for source in sources)
    Path("main.c").write_text(f"{before}\n{includes * 2}{PRELUDE}int main(void) {{\n{body}\nreturn 0;\n}}\n")
    build(*toolchain.current().command, "main.c", *sources, "-o", "main", "-lm", *flags)
    done = subprocess.run(["./main"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_kernels_link_into_one_program(export):
    export("spmv", SPMV, "-f", "A=csr")
    export("spgemm", "C[i,k] = A[i,j] * B[j,k]", "-f", "A=csr", "-f", "B=csr")
    export("scale", "C[i,j] = a * A[i,j]", "-f", "A=csr")
    check(
        """
        double y[2], scaled[3];
        assert(spmv(2, 3, A_pos, A_crd, A_vals, x, y, 0) == SPARSEC_OK);
        HOLDS(y, double, 7, 6);
        assert(scale(2, 3, 0.5, A_pos, A_crd, A_vals, scaled, 1) == SPARSEC_OK);
        HOLDS(scaled, double, 0.5, 1, 1.5);

        struct spgemm_C C;
        assert(spgemm(3, 2, 3, B_pos, B_crd, B_vals, A_pos, A_crd, A_vals, &C, 2) == SPARSEC_OK);
        assert(C.nnz == 5);
        HOLDS(C.pos1, int32_t, 0, 2, 3, 5);
        HOLDS(C.crd1, int32_t, 0, 2, 1, 0, 2);
        HOLDS(C.vals, double, 1, 2, 9, 2, 4);
        spgemm_C_free(&C);
        spgemm_C_free(&C);

        assert(spmv(-1, 3, A_pos, A_crd, A_vals, x, y, 0) == SPARSEC_BAD_EXTENT);
        assert(spmv(2, 2, A_pos, A_crd, A_vals, x, y, 0) == SPARSEC_CORRUPT);
        A_crd[0] = 2, A_crd[1] = 0;
        assert(spgemm(3, 2, 3, B_pos, B_crd, B_vals, A_pos, A_crd, A_vals, &C, 0) == SPARSEC_UNSORTED);
        assert(!C.pos1 && !C.crd1 && !C.vals && !C.nnz);
        """,
        flags=["-fopenmp"] if has_openmp() else [],
    )


def test_other_formats_and_several_results(export):
    formats = "-f A=coo -f B=ell -f C=dcsr -f D=bsr(2,2) --index-type int64 --results C,D,s"
    export("both", "C[i,j] = A[i,j] + B[i,j]; D[i,j] = C[i,j]; s = C[i,j]", *formats.split())
    export("blocks", SPMV, "-f", "A=bsr(2,2)", "-n", "j=3")
    check(
        """
        int64_t count[] = {0, 2}, rows[] = {0, 2}, columns[] = {2, 1};
        int64_t lengths[] = {1, 0, 0}, slots[] = {2, -1, -1};
        struct both_C C;
        struct both_D D;
        double s, y[1], values[] = {1, 0, 0, 0, 2, 0, 0, 0};
        assert(both(3, 3, count, rows, columns, A_vals, lengths, slots, 1, x, &C, &D, &s, 0) == 0 && s == 4);
        HOLDS(C.pos0, int64_t, 0, 2);
        HOLDS(C.crd0, int64_t, 0, 2);
        HOLDS(C.pos1, int64_t, 0, 1, 2);
        HOLDS(C.crd1, int64_t, 2, 1);
        HOLDS(C.vals, double, 2, 2);
        HOLDS(D.pos1, int64_t, 0, 1, 2);
        HOLDS(D.crd1, int64_t, 1, 0);
        HOLDS(D.vals, double, 2, 0, 0, 0, 0, 2, 0, 0);
        assert(C.nnz == 2 && D.nnz == 8);
        both_C_free(&C);
        both_D_free(&D);
        assert(blocks(1, A_pos, B_crd, values, x, y, 0) == SPARSEC_OK && y[0] == 7);
        """
    )


def test_recurrences_and_loops(export):
    solve = "for i: y[i] = (b[i] - sum(j, L[i,j] * y[j] where j != i)) / L[i,i]"
    halve = "while sum(i, v[i]) > t:  # not yet\n    v[i] = v[i] / 2"
    grow = "k = 0\nwhile k < n:\n  k += 1\n  C[i,l] = C[i,j] * L[j,l]"
    assert "The operand y" not in export("solve", solve, "-f", "L=csr")
    assert "y_old[n_i]" in export("sweep", solve, "-f", "L=csr", "--pass", "y")
    assert "//   while sum(i, v[i]) > t:\n//       v[i] = v[i] / 2\n//\n" in export("halve", halve)
    export("grow", grow, *["-f", "L=csr", "-f", "C=csr", "-t", "n=int64"])
    check(
        """
        int32_t pos[] = {0, 2, 3, 5}, crd[] = {0, 1, 1, 0, 2};
        double L[] = {1, 1, 2, 1, 4}, y[3];
        assert(solve(3, x, pos, crd, L, y, 0) == SPARSEC_OK);
        HOLDS(y, double, 1, 1, 0.5);
        assert(sweep(3, x, x, pos, crd, L, y, 0) == SPARSEC_OK);
        HOLDS(y, double, -1, 1, 1);
        assert(halve(3, x, 2, y, 0) == SPARSEC_OK);
        HOLDS(y, double, 0.25, 0.5, 0.75);

        struct grow_C C;
        assert(grow(2, 3, 2, A_pos, A_crd, A_vals, pos, crd, L, &C, 0) == SPARSEC_OK);
        HOLDS(C.pos1, int32_t, 0, 3, 4);
        HOLDS(C.crd1, int32_t, 0, 1, 2, 1);
        HOLDS(C.vals, double, 11, 5, 32, 12);
        grow_C_free(&C);
        assert(grow(2, 3, 0, A_pos, A_crd, A_vals, pos, crd, L, &C, 0) == SPARSEC_OK && C.nnz == 3);
        HOLDS(C.vals, double, 1, 2, 3);
        grow_C_free(&C);
        """
    )


def test_topk_numbers_and_guards(export):
    assert "k_value >= 0" in export("top", "B[i,j] = topk(j, k, A[i,j])", "-f", "A=csr")
    assert "counts from the end" in export("row", "y[j] = A[r,j]", "-f", "A=csr", "--pass", "r")
    assert "shifts a subscript" in export("rows", "y[i] = A[lo + i, j]", "-f", "A=csr", "-t", "lo=int32")
    export("guard", "y[i] = x[i] + (x[i-1] where i >= first)")
    check(
        """
        struct top_B B;
        assert(top(2, 3, 1, A_pos, A_crd, A_vals, &B, 0) == SPARSEC_OK && B.nnz == 2);
        HOLDS(B.crd1, int32_t, 2, 1);
        HOLDS(B.vals, double, 2, 3);
        top_B_free(&B);
        assert(top(2, 3, -1, A_pos, A_crd, A_vals, &B, 0) == SPARSEC_BAD_EXTENT);

        double y[3];
        assert(row(2, 3, A_pos, A_crd, A_vals, -2, y, 0) == SPARSEC_OK);
        HOLDS(y, double, 1, 0, 2);
        assert(row(2, 3, A_pos, A_crd, A_vals, 2, y, 0) == SPARSEC_OUTSIDE);
        assert(rows(3, 2, 2, B_pos, B_crd, B_vals, 1, y, 0) == SPARSEC_OK);
        HOLDS(y, double, 3, 2);
        assert(rows(3, 2, 2, B_pos, B_crd, B_vals, 2, y, 0) == SPARSEC_BAD_EXTENT);
        assert(rows(3, 2, 2, B_pos, B_crd, B_vals, -1, y, 0) == SPARSEC_BAD_EXTENT);
        assert(guard(3, x, 1, y, 0) == SPARSEC_OK);
        HOLDS(y, double, 1, 3, 5);
        assert(guard(3, x, 0, y, 0) == SPARSEC_OUTSIDE);
        """
    )


def test_only_an_operand_can_be_passed(refusal):
    assert "--pass names y, which cannot be an operand" in refusal(SPMV, "--pass", "y")
    assert "names q, which is not an operand" in refusal(SPMV, "-t", "q=int32")


def test_extents_and_subscripts_are_checked(export):
    assert "n_i + n_k - 2 < n_x0" in export("slide", "y[i] = x[i+k] * w[k] + x[-2]")
    export("powers", "X[0,i] = x[i]; X[t+1,i] = 2 * X[t,i]")
    assert "SPARSEC_OUTSIDE  " in export("gather", "threads[e] = I[at[e]]", "-t", "at=int32")
    check(
        """
        double y[4];
        assert(slide(3, 2, 2, x, x, y, 0) == SPARSEC_OK);
        HOLDS(y, double, 7, 10);
        assert(slide(3, 2, 3, x, x, y, 0) == SPARSEC_BAD_EXTENT);
        assert(slide(1, 1, 1, x, x, y, 0) == SPARSEC_BAD_EXTENT);
        assert(powers(2, 2, 1, x, y, 0) == SPARSEC_OK);
        HOLDS(y, double, 1, 2, 2, 4);
        assert(powers(2, 2, 2, x, y, 0) == SPARSEC_BAD_EXTENT);
        assert(gather(3, 3, x, A_crd, y, 0) == SPARSEC_OK);
        HOLDS(y, double, 1, 3, 2);
        assert(gather(2, 3, x, A_crd, y, 0) == SPARSEC_OUTSIDE);
        """,
        before="#include <complex.h>",
    )


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_header_serves_cpp_and_the_source_needs_no_header(export):
    export("total", "s = x[i]")
    os.rename("total.h", "moved.h")
    Path("main.cpp").write_text(
        '#include "moved.h"\nint main() { double x[] = {1, 2}, s; return total(2, x, &s, 0) || s != 3; }\n'
    )
    build(*toolchain.current().command, "-c", "total.c")
    build("c++", "main.cpp", "total.o", "-o", "main")
    assert subprocess.run(["./main"]).returncode == 0


def test_the_header_documents_every_parameter(export):
    header = export("spgemm", "C[i,k] = a * A[i,j] * B[j,k]", "-f", "A=csr", "-f", "B=dcsr")
    comments, prototype = header.split("int spgemm(")
    for parameter in prototype.partition(")")[0].split(","):
        assert f"//   {parameter.split()[-1].lstrip('*')}" in comments
    assert "release with spgemm_C_free" in comments and "NOT checked" in comments


def test_a_huge_extent_widens_only_the_result(export):
    header = export("wide", "y[i] = a[i] + b[i]", *f"-f a=s -f b=s -f y=s -n i={2**40}".split())
    assert "const int32_t *a_crd0" in header and "  int64_t *crd0;" in header
    build(*toolchain.current().command, "-fsyntax-only", "wide.c")


def test_the_name_defaults_to_the_headers(output):
    assert "\nint product(" in output(SPMV, "--header", "product.h")
    assert "\nint product(" in Path("product.h").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(([SPMV, "--name", name], "a letter and then") for name in ("", "2x", "a-b", "f(){}", "é", "f\n")),
        *(([SPMV, "--name", name], "keyword") for name in ("int", "class", "main", "sc_free", "NULL")),
        *(([SPMV, "--name", name], "C library") for name in ("free", "exp")),
        ([SPMV, "--stage", "loops"], "--stage loops"),
        ([SPMV, "--target", "cuda"], "--target cuda"),
        ([SPMV, "--header", "-"], "the name of a file"),
        ([SPMV, "--header", "k.c"], "both name"),
        ([SPMV, "-o", "no/k.c"], "cannot write no/k.c"),
        (["B[i,j] = A[j,i]", "-f", "A=csr", "-f", "B=ell"], "only Python repacks it as ell"),
        (["B[i,j] = A[j,i]", "-f", "A=csr", "-f", "B=dia"], "only Python repacks it as dia"),
        ([SPMV, "-f", "A=csr", "-s", 'convert(A, "ell")'], "converted from csr to ell"),
        ([SPMV, "-f", "A=csr", "-s", "slice_rows(y)"], "main_diagonal repacks A"),
    ],
)
def test_what_cannot_be_exported_leaves_no_file(arguments, message, refusal):
    assert message in refusal("-o", "k.c", "--header", "k.h", *arguments)
    assert os.listdir() == []
