"""A parallel region becomes a task, which takes what it uses from a closure."""

from sparsec.ir import loops as ir
from sparsec.ir.loops import visit
from sparsec.passes.outline import outline_regions
from support.listings import a, module, n, y

PART, FAULT = ir.Var("part"), ir.Var("fault")


def task_of(*body, dynamic=False):
    region = ir.Parallel(PART, n, ir.THREADS, dynamic, body=body)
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
    task = task_of(ir.Assign(y[PART], a), dynamic=True)
    _, taken, *captured = task.parameters
    assert captured == [n, y, a]
    assert next(visit.each(task.body, ir.Let)) == ir.Let(PART, ir.call("sc_take_part", taken))
