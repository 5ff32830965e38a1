"""The body of a loop over `k` does two iterations at once, or is refused."""

import pytest

from sparsec.ir import algebra, loops as ir
from sparsec.ir.dtypes import DType
from sparsec.ir.loops import visit
from sparsec.passes.dead_code import live
from sparsec.passes.widen import NotVectorError, Widener, stride
from support.listings import (
    NOUGHT,
    a,
    add_to,
    assert_rewrites,
    crd,
    i,
    j,
    k,
    loop,
    module,
    n,
    s,
    t,
    times,
    x,
    y,
)


@visit.on_bodies
def widen(body):
    return Widener(k, 2).body(body)


def test_neighbours_are_loaded_together_and_what_is_the_same_is_repeated():
    given = module(ir.Let(j, i * 8 + k), add_to(y[j], times(x[i], t[k])))
    assert_rewrites(
        widen,
        given,
        before="""
            let j = i * 8 + k
            y[j] = y[j] + x[i] * t[k]
        """,
        after="""
            y[i * 8 + k:+2] = y[i * 8 + k:+2] + splat(x[i]) * t[k:+2]
        """,
    )


def test_a_gather_loads_lane_by_lane():
    given = module(
        ir.Let(j, ir.index(crd[k])), ir.Check(ir.is_outside(j, n), ir.CORRUPT), ir.Assign(y[k], x[j])
    )
    assert_rewrites(
        widen,
        given,
        before="""
            let j = crd[k]
            check sc_outside(j, n), status=SC_CORRUPT
            y[k] = x[j]
        """,
        after="""
            let j0 = crd[k]
            let j1 = crd[k + 1]
            check sc_outside(j0, n) or sc_outside(j1, n), status=SC_CORRUPT
            y[k:+2] = float64x2(x[j0], x[j1])
        """,
    )


def test_a_scatter_stores_lane_by_lane():
    assert_rewrites(
        widen,
        module(ir.Assign(y[k * 3], times(a, x[k]))),
        before="""
            y[k * 3] = a * x[k]
        """,
        after="""
            let results = splat(a) * x[k:+2]
            y[k * 3] = results[0]
            y[k * 3 + 3] = results[1]
        """,
    )


def test_each_lane_has_its_own_total_in_an_inner_loop():
    given = module(ir.Let(s, NOUGHT, mutable=True), loop(j, n, add_to(s, x[j * 8 + k])), ir.Assign(y[k], s))
    assert_rewrites(
        widen,
        given,
        before="""
            var s = 0.0
            for j in range(0, n):
              s = s + x[j * 8 + k]
            y[k] = s
        """,
        after="""
            var s = splat(0.0)
            for j in range(0, n):
              s = s + x[j * 8 + k:+2]
            y[k:+2] = s
        """,
    )


def test_a_blend_takes_a_mask():
    smaller = ir.select(ir.apply(algebra.LESS, x[k], a), x[k], a, may_blend=True)
    assert_rewrites(
        widen,
        module(ir.Assign(y[k], smaller)),
        before="""
            y[k] = blend(x[k] < a, x[k], a)
        """,
        after="""
            y[k:+2] = blend(x[k:+2] < splat(a), x[k:+2], splat(a))
        """,
    )


def test_a_choice_that_guards_a_load_is_made_lane_by_lane():
    assert_rewrites(
        widen,
        module(ir.Assign(y[k], ir.select(ir.less(k, n), x[k], NOUGHT))),
        before="""
            y[k] = choose(k < n, x[k], 0.0)
        """,
        after="""
            y[k:+2] = float64x2(choose(k < n, x[k], 0.0), choose(k + 1 < n, x[k + 1], 0.0))
        """,
    )


@pytest.mark.parametrize(
    "statement",
    [
        pytest.param(add_to(y[0], x[k]), id="all lanes update one place"),
        pytest.param(add_to(y[crd[k]], x[k]), id="two lanes may update one place"),
        pytest.param(ir.If(ir.less(k, n), (ir.Assign(y[k], a),)), id="lanes branch apart"),
        pytest.param(loop(j, k, add_to(y[k], x[j])), id="lanes loop for different lengths"),
        pytest.param(
            ir.Assign(ir.Var("z", ir.Pointer(DType.COMPLEX128))[k], ir.zero(DType.COMPLEX128)),
            id="no vector holds the type",
        ),
    ],
)
def test_what_lanes_cannot_do_in_step_is_refused(statement):
    with pytest.raises(NotVectorError):
        widen(module(statement))


CRD = ir.Var("crd", ir.Pointer(DType.INT32, is_const=True))


def test_an_operands_coordinates_are_checked_and_followed_as_one_vector():
    check = ir.Check(ir.is_outside(j, n), ir.CORRUPT)
    given = module(ir.Let(j, ir.index(CRD[k])), check, ir.Assign(y[k], times(x[j], t[i * 8 + j])))
    assert_rewrites(
        visit.on_bodies(lambda body: live(Widener(k, 4).body(body))),
        given,
        before="""
            let j = crd[k]
            check sc_outside(j, n), status=SC_CORRUPT
            y[k] = x[j] * t[i * 8 + j]
        """,
        after="""
            check sc_outside(crd[k:+4], n), status=SC_CORRUPT
            y[k:+4] = sc_gather(x, address(crd[k])) * sc_gather(address(t[i * 8]), address(crd[k]))
        """,
    )


def test_coordinates_that_the_body_may_change_are_not_read_again():
    own = ir.Var("own", ir.Pointer(ir.INDEX))
    body = widen(module(ir.Let(j, own[k]), ir.Assign(own[k], i), ir.Assign(y[k], x[j]))).entries[0].body
    assert ir.is_op(body[-1].value, ir.AGGREGATE)


def test_strides():
    offsets = i, i * 8 + k, k * 3, n - k, k * n, ir.index(crd[k])
    assert [stride(offset, k) for offset in offsets] == [0, 1, 3, -1, None, None]
