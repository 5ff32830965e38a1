"""What the verifier of the loop IR refuses."""

from dataclasses import replace

import pytest

from sparsec.ir import loops as ir
from sparsec.ir.loops.printer import verify
from support.listings import a, i, j, loop, module, n, y

NAME, USE = ir.Let(j, n + 1), ir.Assign(y[j], a)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param((USE, NAME), id="before its declaration"),
        pytest.param((ir.Let(j, j + 1),), id="in its own declaration"),
        pytest.param((loop(j, n, USE), USE), id="after its loop"),
        pytest.param((loop(i, n, NAME), USE), id="outside the body that declares it"),
        pytest.param((ir.If(ir.less(i, n), (NAME,), (USE,)),), id="in the other branch"),
    ],
)
def test_a_variable_out_of_scope(body):
    with pytest.raises(AssertionError, match="j is undeclared"):
        verify(module(*body))


def test_another_variable_of_the_same_name():
    (entry,) = module(NAME, USE).entries
    with pytest.raises(AssertionError, match=r"y\[j\] = a: j is undeclared"):
        verify(ir.Module((replace(entry, body=(replace(NAME, var=ir.Var("j")), USE)),)))


@pytest.mark.parametrize(
    "body", [(NAME, ir.Assign(j, n)), (loop(j, n, ir.Assign(j, n)),)], ids=["a constant", "a loop's variable"]
)
def test_an_assignment_to_what_is_not_mutable(body):
    with pytest.raises(AssertionError, match="j = n: its target is constant"):
        verify(module(*body))


def test_a_fault_in_a_function():
    with pytest.raises(AssertionError, match="j is undeclared"):
        verify(module(NAME, USE, functions=module(USE, NAME).entries))
