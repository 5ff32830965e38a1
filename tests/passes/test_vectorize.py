"""Vector loops get explicit vectors, here of four doubles, and folds become trees."""

from sparsec.ir import loops as ir
from sparsec.ir.notation.functions import EXP
from sparsec.ir.target import Target
from sparsec.passes.vectorize import vectorize
from support.listings import (
    a,
    add_to,
    assert_keeps,
    assert_rewrites,
    j,
    k,
    loop,
    m,
    module,
    n,
    s,
    t,
    times,
    x,
    y,
)


def vectors(stop, *body, **fields):
    return loop(k, stop, *body, mode=ir.Mode.VECTOR, **fields)


def with_avx(*body, **fields):
    return module(*body, target=Target(vector_bytes=32), **fields)


SCALE = ir.Assign(y[k], times(a, x[k]))


def test_a_constant_remainder_takes_narrower_vectors_and_then_a_scalar():
    assert_rewrites(
        vectorize,
        with_avx(vectors(7, SCALE)),
        before="""
            vector for k in range(0, 7):
              y[k] = a * x[k]
        """,
        after="""
            y[0:+4] = splat(a) * x[0:+4]
            y[4:+2] = splat(a) * x[4:+2]
            y[6] = a * x[6]
        """,
    )


def test_the_target_decides_the_width():
    assert_rewrites(
        vectorize,
        module(vectors(6, SCALE), target=Target(vector_bytes=16)),
        before="""
            vector for k in range(0, 6):
              y[k] = a * x[k]
        """,
        after="""
            unroll for k in range(0, 6, 2):
              y[k:+2] = splat(a) * x[k:+2]
        """,
    )


def test_an_unknown_remainder_runs_as_scalars():
    assert_rewrites(
        vectorize,
        with_avx(vectors(n, SCALE)),
        before="""
            vector for k in range(0, n):
              y[k] = a * x[k]
        """,
        after="""
            let k_vectors = n - (maximum(n, 0) % 4)
            for k in range(0, k_vectors, 4):
              y[k:+4] = splat(a) * x[k:+4]
            for k in range(k_vectors, n) [copies=1]:
              y[k] = a * x[k]
        """,
    )


def test_a_costly_remainder_is_one_more_vector():
    assert_rewrites(
        vectorize,
        module(vectors(n, ir.Assign(y[k], ir.apply(EXP, x[k])))),
        before="""
            vector for k in range(0, n):
              y[k] = exp(x[k])
        """,
        after="""
            let k_vectors = n - (maximum(n, 0) % 2)
            for k in range(0, k_vectors, 2):
              y[k:+2] = exp(x[k:+2])
            if k_vectors < n:
              let k_left = n - k_vectors
              sc_store_first(address(y[k_vectors]), k_left, exp(sc_load_first(address(x[k_vectors]), k_left)))
        """,
    )


def test_a_tail_that_may_read_on_is_masked():
    assert_rewrites(
        vectorize,
        with_avx(vectors(n, add_to(t[k], x[k]), most=4, reach=m)),
        before="""
            vector for k in range(0, n) [most=4, reach=m]:
              t[k] = t[k] + x[k]
        """,
        after="""
            if likely(3 < m):
              t[0:+4] = t[0:+4] + blend(int64x4(0, 1, 2, 3) < splat(n), x[0:+4], splat(0.0))
            else:
              unroll for k in range(0, n) [most=4]:
                t[k] = t[k] + x[k]
        """,
    )


def test_a_fold_reads_vectors_where_vectors_were_written():
    given = with_avx(vectors(8, ir.Assign(t[k], x[k])), loop(j, 8, add_to(s, t[j]), mode=ir.Mode.FOLD))
    assert_rewrites(
        vectorize,
        given,
        before="""
            vector for k in range(0, 8):
              t[k] = x[k]
            fold for j in range(0, 8):
              s = s + t[j]
        """,
        after="""
            unroll for k in range(0, 8, 4):
              t[k:+4] = x[k:+4]
            s = s + sc_fold_add(t[0:+4] + t[4:+4])
        """,
    )


def test_a_fold_of_scalars_is_a_tree_too():
    assert_rewrites(
        vectorize,
        with_avx(loop(j, 4, add_to(s, t[j]), mode=ir.Mode.FOLD)),
        before="""
            fold for j in range(0, 4):
              s = s + t[j]
        """,
        after="""
            s = s + (t[0] + t[1] + (t[2] + t[3]))
        """,
    )


def test_a_fold_of_unknown_length_stays():
    assert_keeps(
        vectorize,
        with_avx(loop(j, n, add_to(s, t[j]), mode=ir.Mode.FOLD)),
        """
            fold for j in range(0, n):
              s = s + t[j]
        """,
    )


def test_a_loop_that_cannot_be_widened_stays_as_a_hint():
    assert_keeps(
        vectorize,
        with_avx(vectors(4, ir.If(ir.less(k, n), (SCALE,)))),
        """
            vector for k in range(0, 4):
              if k < n:
                y[k] = a * x[k]
        """,
    )


def test_a_serial_loop_stays():
    assert_keeps(
        vectorize,
        with_avx(loop(k, 4, SCALE)),
        """
            for k in range(0, 4):
              y[k] = a * x[k]
        """,
    )


def test_a_stage_on_a_gpu_stays():
    assert_keeps(
        vectorize,
        with_avx(vectors(4, SCALE), block=(32, 1, 1)),
        """
            vector for k in range(0, 4):
              y[k] = a * x[k]
        """,
    )
