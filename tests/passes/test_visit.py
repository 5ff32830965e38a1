"""The rewrites that the passes share."""

from sparsec.ir import loops as ir
from sparsec.ir.loops import visit
from support.listings import a, assert_rewrites, i, j, k, loop, module, n, y


def test_a_variable_is_substituted_once_even_if_the_sum_folds_back_to_it():
    assert visit.substitute(i - 1, {i: i + 1}) is i


def test_substitutions_are_simultaneous():
    assert visit.substitute(i - j * 2, {i: j, j: i}) == j - i * 2


def test_specialising_substitutes_once_too():
    assert visit.specialise((ir.Assign(y[i - 1], a),), {i: i + 1}) == (ir.Assign(y[i], a),)


def test_specialising_propagates_constants_into_branches_and_loops():
    branch = ir.If(ir.less(j, ir.Const(3)), (loop(i, j, ir.Assign(y[i + k], a)),), (ir.Assign(y[n], a),))
    assert_rewrites(
        visit.on_bodies(lambda body: visit.specialise(body, {n: ir.ZERO})),
        module(ir.Let(j, n + 1), branch),
        before="""
            let j = n + 1
            if j < 3:
              for i in range(0, j):
                y[i + k] = a
            else:
              y[n] = a
        """,
        after="""
            y[k] = a
        """,
    )
