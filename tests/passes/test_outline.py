"""A parallel region becomes a task, which takes what it uses from a closure."""

import numpy as np
import pytest

import sparsec
from sparsec.ir import loops as ir
from sparsec.ir.loops import visit
from sparsec.passes.outline import outline_regions
from support.examples import assert_equal, csr
from support.listings import a, module, n, y

PART, FAULT = ir.Var("part"), ir.Var("fault")


def task_of(*body, parts=ir.THREADS, dynamic=False):
    region = ir.Parallel(PART, parts, ir.THREADS, dynamic, body=body)
    outlined = outline_regions(module(ir.Let(FAULT, ir.ZERO, mutable=True), region))
    assert not visit.contains(outlined.entries[0].body, ir.Parallel)
    (task,) = outlined.tasks
    return task


def test_a_task_takes_its_seat_and_what_it_reads():
    seat, *captured = (task := task_of(ir.Assign(y[PART], a))).parameters
    assert captured == [y, a]
    assert task.body == (ir.For(PART, seat, seat + 1, (ir.Assign(y[PART], a),)),)


def test_what_it_changes_comes_by_address():
    task = task_of(ir.Assign(FAULT, ir.ONE))
    _, fault = task.parameters
    assert fault.dtype == ir.Pointer(FAULT.dtype)
    assert list(visit.each(task.body, ir.Assign)) == [ir.Assign(fault[0], ir.ONE)]


def test_threads_that_come_free_share_a_counter():
    task = task_of(ir.Assign(y[PART], a), parts=n, dynamic=True)
    _, taken, *captured = task.parameters
    assert captured == [n, y, a]
    assert next(visit.each(task.body, ir.Let)) == ir.Let(PART, ir.call("sc_take_part", taken))


def test_threads_with_several_parts_each_take_those_in_runs():
    task = task_of(ir.Assign(y[PART], a), parts=n)
    seat, runs, *captured = task.parameters
    assert captured == [n, y, a]
    assert next(visit.each(task.body, ir.Let)) == ir.Let(PART, ir.call("sc_next_part", runs, seat))


def regions(*bodies):
    return outline_regions(module(*(ir.Parallel(PART, n, n, False, body=body) for body in bodies)))


def test_regions_that_differ_only_in_their_variables_share_a_task():
    other = ir.Var("other", a.dtype)
    outlined = regions((ir.Assign(y[PART], a),), (ir.Comment("Again."), ir.Assign(y[PART], other)))
    assert len(outlined.tasks) == 1
    assert [s.value.arguments for s in visit.each(outlined.entries[0].body, ir.Let)] == [(y, a), (y, other)]


def test_regions_that_differ_in_a_constant_do_not():
    assert len(regions(*((ir.Assign(y[PART], ir.Const(zero, a.dtype)),) for zero in (0.0, -0.0))).tasks) == 2


def test_the_serial_nests_of_a_long_kernel_become_tasks():
    nest = ir.For(PART, ir.ZERO, n, (ir.Assign(y[PART], a),))
    assert not outline_regions(module(*[nest] * 3)).tasks
    outlined = outline_regions(module(*[nest] * 30))
    assert len(outlined.tasks) == 1
    assert not visit.contains(outlined.entries[0].body, ir.For)


def test_so_do_those_under_a_test_or_in_a_while_loop():
    nest = ir.If(ir.less(ir.ZERO, n), (ir.For(PART, ir.ZERO, n, (ir.Assign(y[PART], a),)),))
    outlined = outline_regions(module(ir.While(ir.less(ir.ZERO, n), (nest,) * 30)))
    (passes,) = outlined.entries[0].body
    assert len(outlined.tasks) == 1
    assert not visit.contains(passes.body, ir.For)


def test_a_nest_that_jumps_out_returns_and_leaves_the_jump_to_its_caller():
    done = ir.Label("done")
    nest = ir.For(PART, ir.ZERO, n, (ir.If(ir.less(n, PART), (ir.Goto(done),)),))
    outlined = outline_regions(module(*[nest] * 30, done))
    (task,) = outlined.tasks
    assert visit.contains(task.body, ir.Return)
    assert not visit.contains(task.body, ir.Goto)
    assert len(list(visit.each(outlined.entries[0].body, ir.Goto))) == 30


def test_a_serial_nest_updates_a_copy_of_an_outer_variable():
    nest = ir.For(PART, ir.ZERO, n, (ir.Assign(FAULT, FAULT + PART),))
    (task,) = outline_regions(module(ir.Let(FAULT, ir.ZERO, mutable=True), *[nest] * 30)).tasks
    (taken, loop, returned), place = task.body, task.parameters[1][0]
    assert loop.body == (ir.Assign(taken.var, taken.var + loop.var),)
    assert (taken.value, returned) == (place, ir.Assign(place, taken.var))


def test_a_long_chain_of_serial_sums_grows_its_arrays_from_tasks():
    A, B = csr(40, 40, seed=1), csr(40, 40, seed=2)
    program = "T0[i,j] = A[i,j]" + "".join(f"; T{n + 1}[i,j] = T{n}[i,j] + B[i,j]" for n in range(30))
    assert_equal(sparsec.evaluate(program, A=A, B=B), A + 30 * B)


def test_a_task_reports_the_corrupt_operand_that_it_finds():
    A = csr(40, 40)
    program = "T0[i,k] = X[i,k]" + "".join(f"; T{n + 1}[i,k] = A[i,j] * T{n}[j,k]" for n in range(30))
    A.indices[-1] = 40
    with pytest.raises(sparsec.OperandError, match="40"):
        sparsec.evaluate(program, A=A, X=np.ones((40, 8)))


def test_a_vector_whose_lanes_it_sets_comes_by_address():
    vector = ir.Var("vector", ir.Vector(a.dtype, 4))
    _, place, _ = task_of(ir.Assign(vector[PART], a)).parameters
    assert place.dtype == ir.Pointer(vector.dtype)
