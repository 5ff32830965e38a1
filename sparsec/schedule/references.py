"""Finds the reads and sub-expressions that a user's schedule spells out. No other text reaches a step."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.frontend.resolve import Vocabulary, read_assignment
from sparsec.frontend.spelling import spelling
from sparsec.ir import algebra
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Copy, operand_behind
from sparsec.ir.definitions import Definition
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Gather, Reduce, Subscript
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.products import Product
from sparsec.ir.notation.program import Statement
from sparsec.plan.conversions import is_read_of
from sparsec.plan.precompute import Subexpression, factors_of, gathers_in

_ONE_ASSIGNMENT = "it takes one assignment, such as T[i,f] = A[i,j] * X[j,f]"


def check_tensor(name: str, context: Context) -> str:
    if name not in context.tensors:
        raise ScheduleError(f"there is no tensor {name}; the tensors are {', '.join(context.tensors)}")
    return name


def original(name: str, context: Context) -> str:
    """`name`, or the bound operand that has made a copy of this name needless."""
    return name if name in context.tensors else context.aliases.get(name, name)


def _current(name: str, context: Context) -> str:
    """A converted operand keeps its name, whether it is converted ahead of the kernel or copied in it."""
    name = original(name, context)
    copies = (t.name for t in context.tensors.values() if isinstance(t, Copy) and operand_behind(t) == name)
    return next(copies, name)


def _assignment(text: str, plan: Plan, definitions: Collection[Definition]) -> Statement:
    """A step may quote any operator of the plan, even one that no program can name."""
    context, vocabulary = plan.context, Vocabulary.of(plan.context.tensors, definitions)
    parts = nodes.walk(*(block.value for block in plan.blocks))
    applied = {part.operator.name: part.operator for part in parts if isinstance(part, Apply)}
    vocabulary.functions = applied | vocabulary.functions
    statement = read_assignment(text, vocabulary)
    if statement is None:
        raise ScheduleError(_ONE_ASSIGNMENT)
    value = nodes.map_accesses(statement.value, lambda a: replace(a, tensor=_current(a.tensor, context)))
    return replace(statement, value=value)


def find_read(text: str, plan: Plan) -> tuple[str, Access | None]:
    """The tensor that `A` or `A[i,j]` names, and in the second case the access.

    Where the program assigns an operand's name anew, the operand wins if it has such a read.
    """
    context, written = plan.context, text.partition("[")[0]
    access = _assignment(f"{text} = 0", plan, ()).target if "[" in text else None
    operands = (tensor.name for tensor in context.inputs.values() if tensor.label == written)
    names = [_current(name, context) for name in (*operands, written)]
    reads = [read for block in plan.blocks for read in block.reads]
    name = next((n for n in names if any(is_read_of(n, access, read) for read in reads)), names[0])
    return check_tensor(name, context), access and replace(access, tensor=name)


def find_subexpression(text: str, plan: Plan, definitions: Collection[Definition]) -> Subexpression:
    """The part of a block that the right side of the assignment `text` stands for."""
    statement = _assignment(text, plan, definitions)
    target, wanted = statement.target, statement.value
    spelled = [spelling(nodes.subscript_value(subscript)) for subscript in target.subscripts]
    are_simple = all(isinstance(subscript, Gather) or subscript.plain for subscript in target.subscripts)
    is_assignment = not statement.combiner or (statement.combiner is algebra.SUM and nodes.children(target))
    if not is_assignment:
        raise ScheduleError(_ONE_ASSIGNMENT)
    if target.tensor in plan.context.tensors or not are_simple or len(set(spelled)) < len(spelled):
        raise ScheduleError("the left side must be a new name, subscripted by distinct indices")
    while isinstance(wanted, Reduce) and wanted.monoid is algebra.SUM:
        wanted = wanted.body

    def rank(block: Block) -> tuple[int, bool]:
        """Where several blocks hold the expression, one can be picked by naming the temporary after it."""
        return -len(block.name) * target.tensor.startswith(f"{block.name}_"), block.role != "compute"

    for block in sorted(plan.blocks, key=rank):
        if value := find_part(wanted, block, plan.context):
            subscripts = tuple(_like(subscript, value) for subscript in target.subscripts)
            return Subexpression(block.name, Access(target.tensor, subscripts), value)
    raise ScheduleError(f"no statement holds {show(wanted)}")


def find_part(wanted: Expr, block: Block, context: Context) -> Expr | None:
    """The factors of `block`, or else its first node, that a step means by `wanted`.

    A node may be wanted only under masks that the block implies.
    """
    if product := _among(wanted, factors_of(block, context)):
        # The whole keeps its parentheses, which decide how it rounds.
        return _first_like(wanted, [block.value]) or product.expression(block.value.dtype)
    if node := _first_like(wanted, nodes.walk(block.value)):
        return node
    body, conditions = nodes.split_where(wanted)
    masks = [_first_like(condition, context.support(block.value).required) for condition in conditions]
    node = _first_like(body, nodes.walk(block.value))
    return nodes.where(node, *filter(None, masks)) if node and all(masks) else None


def _first_like(wanted: Expr, among: Iterable[Expr]) -> Expr | None:
    return next((node for node in among if spelling(node) == spelling(wanted)), None)


def _like(written: Subscript, value: Expr) -> Subscript:
    """The index or the subscript from data in `value` that is spelled as `written` is."""
    wanted = nodes.subscript_value(written)
    own: list[Subscript] = [*map(Affine.of, nodes.free_indices(value)), *gathers_in(value)]
    if found := [s for s in own if spelling(nodes.subscript_value(s)) == spelling(wanted)]:
        return found[0]
    raise ScheduleError(f"the right side does not use {show(wanted)}")


_ROLES = {algebra.MULTIPLY: "factors", algebra.DIVIDE: "denominators", algebra.WHERE: "conditions"}


def _among(wanted: Expr, available: Product) -> Product | None:
    """The parts of `available` that make up `wanted`. It is taken apart only where no part matches whole."""
    left = {role: list(getattr(available, role)) for role in _ROLES.values()}
    taken: dict[str, list[Expr]] = {role: [] for role in left}

    def take(node: Expr, role: str) -> bool:
        if match := _first_like(node, left[role]):
            left[role].remove(match)
            taken[role].append(match)
            return True
        if role == "factors" and nodes.is_call(node, algebra.CAST):  # which no step's text spells
            return take(nodes.children(node)[0], role)
        if isinstance(node, Apply) and role == "factors" and node.operator in _ROLES:
            return take(node.arguments[0], role) and take(node.arguments[1], _ROLES[node.operator])
        is_conjunction = role == "conditions" and nodes.is_call(node, algebra.AND)
        return is_conjunction and all(take(part, role) for part in nodes.children(node))

    return Product(*map(tuple, taken.values())) if take(wanted, "factors") else None
