"""Whether a program is linear in one operand. Its backward program is then its transpose."""

from sparsec.errors import NotationError, pointing
from sparsec.frontend.gradients.elementwise import TRANSPARENT
from sparsec.ir import algebra
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Reduce, is_zero
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.program import Program

_ADDITIVE = (algebra.ADD, algebra.SUBTRACT, algebra.NEGATIVE)


def check_linear(program: Program, operand: str, result: str) -> None:
    """Raise at the first place where the tensor `result` fails to be linear in the tensor `operand`."""
    needed, varying = _closure(program, result, forwards=False), _closure(program, operand, forwards=True)

    def varies(*parts: Expr) -> bool:
        return any(access.tensor in varying for access in nodes.accesses(*parts))

    def refusal(node: Access | Apply | Reduce) -> NotationError:
        return NotationError(pointing(f"{show(node)} is not linear in {program.names[operand]}", node.span))

    def check(node: Expr) -> None:
        if not isinstance(node, Access | Apply | Reduce):
            return
        linear = _linear_parts(node, [varies(child) for child in nodes.children(node)])
        for number, child in enumerate(nodes.children(node)):
            gives_type = nodes.is_call(node, algebra.LIKE) and number == 1
            if varies(child) != (number in linear) and not is_zero(child) and not gives_type:
                raise refusal(node)
            if number in linear:
                check(child)

    for loop in program.loops:
        if needed & varying & set(loop.exits):
            raise NotationError(
                pointing(f"a while loop is not known to be linear in {program.names[operand]}", loop.span)
            )
    for statement in program.statements:
        target = statement.target
        if target.tensor in needed and (target.tensor in varying or target.tensor == result):
            is_sum = statement.combiner in (None, algebra.SUM) and statement.previous in (None, *varying)
            is_homogeneous = varies(statement.value) or is_zero(statement.value)
            if not is_sum or varies(*nodes.children(target)) or not is_homogeneous:
                raise refusal(target)
            check(statement.value)


def _linear_parts(node: Expr, varying: list[bool]) -> list[int]:
    """The children that have to be linear if `node` is to be. The others have to be constant."""
    if isinstance(node, Reduce):
        return [0] if node.monoid is algebra.SUM else []
    if not isinstance(node, Apply) or not any(varying):
        return []
    if node.operator in _ADDITIVE or (node.operator is algebra.CAST and node.dtype.is_inexact):
        return list(range(len(varying)))
    chosen = {algebra.MULTIPLY: [varying.index(True)], algebra.SELECT: [0, 2]}
    chosen |= {operator: [0] for operator in (algebra.DIVIDE, algebra.WHERE, *TRANSPARENT)}
    return chosen.get(node.operator, [])


def _closure(program: Program, tensor: str, forwards: bool) -> set[str]:
    """The tensors that depend on `tensor`, or else those that it depends on."""
    edges = []
    for statement in program.statements:
        name, reads = (
            statement.target.tensor,
            nodes.accesses(*nodes.children(statement.target), statement.value),
        )
        sources = filter(None, [*(read.tensor for read in reads), statement.previous])
        edges += [(source, name) if forwards else (name, source) for source in sources]
    for pair in (pair for loop in program.loops for pair in loop.carried):
        edges.append(pair[::-1] if forwards else pair)
    found = {tensor}
    while more := {to for start, to in edges if start in found} - found:
        found |= more
    return found
