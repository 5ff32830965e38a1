"""Rewrites of whole blocks, made before any loop exists: precompute, inline, distribute and convert."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sparsec.definitions import Definition
from sparsec.errors import ScheduleError
from sparsec.frontend.parser import parse
from sparsec.frontend.resolve import Resolver, Vocabulary
from sparsec.ir import algebra
from sparsec.ir.affine import label, numbered
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr, Literal, Reduce, Stored
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.products import Product, gather_sums, product_of
from sparsec.ir.notation.support import EVERYWHERE, as_condition
from sparsec.plan.conversions import copy_block, copy_name, redirect
from sparsec.plan.reductions import filled
from sparsec.plan.results import buildable
from sparsec.plan.staging import Stager


def spelling(node: Expr) -> str:
    """Text by which a user's untyped expression is matched with a typed one."""

    def plain(part: Expr) -> Expr:
        if isinstance(part, Literal):
            return Literal(part.value.real * 1.0 if not part.value.imag else part.value, "float")
        return nodes.map_children(part, plain)

    return show(plain(node), casts=False)


def read_statement(text: str, context: Context, definitions: Collection[Definition]) -> tuple[Access, Expr]:
    syntax, *others = parse(text)
    if others or syntax.text != "=":
        raise ScheduleError("it takes one assignment, such as T[i,f] = A[i,j] * X[j,f]")
    resolver = Resolver(syntax, Vocabulary.of([*context.tensors, syntax.parts[0].text], definitions))
    target, value = resolver.target(syntax.parts[0]), resolver.expression(syntax.parts[1])
    value = nodes.map_accesses(value, lambda read: replace(read, tensor=_stand_in(read.tensor, context)))
    return target, value


def _stand_in(name: str, context: Context) -> str:
    """A converted operand keeps its name whether it is repacked beforehand or copied by the kernel.

    So one schedule serves before and after `bind`.
    """
    name = operand_of(name, context) or name
    return next((t.name for t in context.tensors.values() if t.stands_for == name), name)


def operand_of(copy: str, context: Context) -> str | None:
    """The bound operand that makes a copy of this name needless, since it is repacked beforehand."""
    bound = (t.name for t in context.tensors.values() if t.prepared and copy_name(t.name, context) == copy)
    is_second = copy.endswith("_copy_copy") and copy not in context.tensors
    return operand_of(copy.removesuffix("_copy"), context) if is_second else next(bound, None)


def read_access(text: str, context: Context) -> tuple[str, Access | None]:
    """The tensor that `A` or `A[i,j]` names, and in the second case the access. An operand's name wins."""
    name = text.partition("[")[0]
    name = next((t.name for t in context.tensors.values() if t.role == "input" and t.label == name), name)
    name = _stand_in(name, context)
    if "[" not in text:
        return name, None
    return name, replace(read_statement(f"{text} = 0", context, ())[0], tensor=name)


def precompute(plan: Plan, target: Access, value: Expr) -> Plan:
    """Give the sub-expression `value` a temporary, summed over the indices that `target` leaves out.

    `Y[i] += A[i,j] * B[j,k] * x[k]` with `T[j] = B[j,k] * x[k]` gives that and `Y[i] += A[i,j] * T[j]`.
    """
    if target.tensor in plan.context.tensors or not target.is_plain:
        raise ScheduleError("the left side must be a new name, subscripted by distinct indices")
    while isinstance(value, Reduce) and value.monoid == algebra.SUM:
        value = value.body
    # A temporary named after a block goes to that block, should several hold the expression.
    ranked = sorted(
        plan.blocks,
        key=lambda b: (-len(b.name) * target.tensor.startswith(f"{b.name}_"), b.role != "compute"),
    )
    for block in ranked:
        context = plan.context.copy()
        if pair := _split_product(block, target, value, context) or _split_subtree(
            block, target, value, context
        ):
            producer, consumer = pair
            own = [index for index in producer.indices if index != block.scan]
            scan = block.scan if block.scan in producer.indices else None
            producer = replace(producer.substitute(context.twins(own)), init=producer.identity, scan=scan)
            return _replaced(plan, context, {block: [producer, consumer]})
    raise ScheduleError(f"no statement holds {show(value)}")


def _declare(block: Block, target: Access, value: Expr, context: Context) -> Access:
    variables = {label(index): index for index in nodes.free_indices(value)}
    names = [label(index) for index in nodes.free_indices(target)]
    if unknown := [name for name in names if name not in variables]:
        raise ScheduleError(f"the right side does not use {unknown[0]}")
    indices = [variables[name] for name in names]
    if block.scan is not None and block.scan in variables.values() and block.scan not in indices:
        indices.insert(0, block.scan)
    return context.temporary(target.tensor, indices, value.dtype, _can_be_absent(value, indices, context))


def _can_be_absent(value: Expr, kept: Sequence[str], context: Context) -> bool:
    """Whether `value`, summed over all but the indices `kept`, can be. A matrix may have no empty row."""
    present = context.support(value)
    match list(present.atoms()):
        case [Stored(access)] if access.is_plain and set(access.plain) == set(nodes.free_indices(value)):
            return not any(list(kept) == [access.plain[d]] for d in context.tensors[access.tensor].full)
    return not present.always


def _take(
    wanted: Sequence[Expr], available: Sequence[Expr]
) -> tuple[tuple[Expr, ...], tuple[Expr, ...]] | None:
    taken, left = [], list(available)
    for part in wanted:
        match = next((candidate for candidate in left if spelling(candidate) == spelling(part)), None)
        if match is None:
            return None
        left.remove(match)
        taken.append(match)
    return tuple(taken), tuple(left)


def _split_product(block: Block, target: Access, value: Expr, context: Context) -> tuple[Block, Block] | None:
    if block.monoid not in (None, algebra.SUM):
        return None
    whole, wanted = product_of(block.value), product_of(value)
    implied = tuple(context.support(block.value).required)
    # Conditions were parsed untyped, where `&` is not yet known to be logical.
    masks = [part for condition in wanted.conditions for part in _operands_of_and(condition)]
    factors, denominators = (
        _take(wanted.factors, whole.factors),
        _take(wanted.denominators, whole.denominators),
    )
    conditions = _take(masks, tuple(dict.fromkeys(whole.conditions + implied)))
    if factors is None or denominators is None or conditions is None:
        return None
    inner = Product(factors[0], denominators[0], conditions[0]).expression(block.value.dtype)
    temporary = _declare(block, target, inner, context)
    summed = set(nodes.free_indices(inner)) - set(nodes.free_indices(temporary))
    outer = Product(
        (*factors[1], temporary),
        denominators[1],
        tuple(
            c for c in whole.conditions if c not in conditions[0] or not summed & set(nodes.free_indices(c))
        ),
    )
    if stuck := summed & set(nodes.free_indices(block.target, *outer.parts)):
        raise ScheduleError(
            f"{label(min(stuck))} is used outside this product, so {target.tensor} must keep it"
        )
    producer = Block(temporary.tensor, temporary, inner, algebra.SUM if summed else None)
    consumer = replace(block, value=outer.expression(block.value.dtype))
    if (
        block.init == block.identity
        and block.target.is_plain
        and set(consumer.indices) == set(block.target.plain)
    ):
        consumer = replace(consumer, monoid=None)
    return producer, consumer


def _operands_of_and(node: Expr) -> list[Expr]:
    return (
        [p for a in nodes.children(node) for p in _operands_of_and(a)]
        if nodes.is_call(node, algebra.AND)
        else [node]
    )


def _split_subtree(block: Block, target: Access, value: Expr, context: Context) -> tuple[Block, Block] | None:
    wanted = spelling(value)
    found = next((node for node in nodes.walk(block.value) if spelling(node) == wanted), None)
    if found is None:
        return None
    temporary = _declare(block, target, found, context)
    if len(temporary.subscripts) < len(nodes.free_indices(found)):
        raise ScheduleError(f"this is not a factor of a sum, so {target.tensor} must keep all its indices")

    def change(node: Expr) -> Expr:
        return temporary if node == found else nodes.map_children(node, change)

    return Block(temporary.tensor, temporary, found), replace(block, value=change(block.value))


def inline(plan: Plan, name: str) -> Plan:
    """Compute the temporary `name` where it is read."""
    context, writers = plan.context.copy(), [b for b in plan.blocks if b.target.tensor == name]
    if context.tensors[name].role != "temporary" or any(name == fault.flag for fault in context.faults):
        raise ScheduleError(f"{name} is not a temporary")
    if len(writers) > 1 or not writers[0].target.is_plain or context.tensors[name].is_state:
        raise ScheduleError(f"{name} is scattered or scanned, so an element has no expression of its own")
    if context.tensors[name].format is not None and context.tensors[name].partial:
        raise ScheduleError(f"{name} was given a sparse format, which decides what it stores")
    changes: dict[Block, list[Block]] = {writers[0]: []}
    for block in plan.blocks:
        if any(access.tensor == name for access in block.reads):
            changes[block] = _inline_into(block, writers[0], context)
    del context.tensors[name]
    return _replaced(plan, context, changes)


def _inline_into(block: Block, producer: Block, context: Context) -> list[Block]:
    name, partial = producer.target.tensor, context.tensors[producer.target.tensor].partial
    reduced = [index for index in producer.indices if index not in producer.target.plain]
    taken = [label(index) for index in block.indices]

    def expression(access: Access) -> Expr:
        mapping = dict(zip(nodes.free_indices(producer.target), access.subscripts, strict=True))
        if any(
            isinstance(s, nodes.Gather) and not nodes.takes_gather(producer.value, i)
            for i, s in mapping.items()
        ):
            raise ScheduleError(f"{name} is gathered from along an index that it computes with")
        indices = []
        for index in reduced:
            taken.append(numbered(label(index), taken))
            indices.append(context.variable(taken[-1], context.extents[index]))
        local = producer.substitute(mapping | nodes.renaming(reduced, indices))
        if local.monoid is None or local.init is None:
            return local.value
        total = Reduce(local.monoid, tuple(indices), local.value, access.dtype)
        return (
            total if local.init == local.identity else nodes.apply(local.monoid.operator, total, local.init)
        )

    def change(node: Expr, linear: bool) -> Expr:
        if isinstance(node, Stored) and node.access.tensor == name:
            if partial and reduced:
                raise ScheduleError(
                    f"what {name} stores is asked for, and a reduction cannot tell that inline"
                )
            return as_condition(context.support(expression(node.access)) if partial else EVERYWHERE)
        if (
            isinstance(node, Access)
            and reduced
            and any(a.tensor == name for a in nodes.accesses(*nodes.children(node)))
        ):
            raise ScheduleError(f"{name} is a reduction that serves as a subscript")
        node = nodes.map_children(
            node, lambda child: change(child, linear and nodes.is_call(node, algebra.MULTIPLY, algebra.WHERE))
        )
        if isinstance(node, Access) and node.tensor == name:
            return expression(node) if partial or linear else filled(expression(node), context)
        return node

    summing = block.monoid in (None, algebra.SUM) and block.init == block.identity
    target = nodes.map_children(block.target, lambda index: change(index, False))
    assert isinstance(target, Access)
    value, monoid = change(block.value, summing), block.monoid
    if summing and isinstance(top := gather_sums(value, explicit=True), Reduce) and top.monoid == algebra.SUM:
        value, monoid = top.body, algebra.SUM
    stager = Stager(context, block.name, block.scan)
    value = stager.extract(value, EVERYWHERE, block.name)
    init = block.init and stager.extract(change(block.init, False), EVERYWHERE, None)
    return [*stager.blocks, replace(block, target=target, value=value, monoid=monoid, init=init)]


def distribute(plan: Plan, name: str) -> Plan:
    """Multiply out a factor that is a sum, so that each term gets a reduction, and a domain, of its own.

    `y[i] += (A[i,j] + z[i]) * x[j]` becomes `y[i] = sum(j, A[i,j] * x[j]) + sum(j, z[i] * x[j])`.
    """
    block, context = next((b for b in plan.blocks if b.name == name), None), plan.context.copy()
    whole = product_of(block.value) if block else Product()
    sums = [
        n for n, factor in enumerate(whole.factors) if nodes.is_call(factor, algebra.ADD, algebra.SUBTRACT)
    ]
    if (
        block is None
        or not sums
        or block.monoid != algebra.SUM
        or block.init != block.identity
        or not block.target.is_plain
    ):
        raise ScheduleError(f"{name} is not a block that sums a product, one of whose factors is a sum")
    factor, dtype = whole.factors[sums[0]], block.value.dtype
    indices = tuple(index for index in block.indices if index not in block.target.plain)

    def summed(term: Expr) -> Expr:
        factors = (*whole.factors[: sums[0]], term, *whole.factors[sums[0] + 1 :])
        return Reduce(algebra.SUM, indices, replace(whole, factors=factors).expression(dtype), dtype)

    stager = Stager(context, name, block.scan)
    value = stager.extract(nodes.map_children(factor, summed), EVERYWHERE, name)
    return _replaced(plan, context, {block: [*stager.blocks, replace(block, value=value, monoid=None)]})


def convert(plan: Plan, name: str, access: Access | None, layout: Format) -> Plan:
    """Read the tensor `name`, or only its `access`, from a copy in `layout`."""
    context, tensor = plan.context.copy(), plan.context.tensors[name]

    def chosen(read: Access) -> bool:
        return read.tensor == name and (access is None or spelling(read) == spelling(access))

    reads = [read for block in plan.blocks for read in block.reads if read.tensor == name]
    if not any(map(chosen, reads)) or tensor.is_state:
        raise ScheduleError(
            f"{name} is the state of a scan" if tensor.is_state else "no statement reads that"
        )
    if (
        context.observes_storage
        and layout.is_sparse
        and (layout.pads or not tensor.partial)
        and layout != tensor.format
    ):
        raise ScheduleError(f"{layout} would change what {name} stores, which the program asks with stored()")
    if layout == tensor.format:
        return plan
    like = tensor.partial == layout.is_sparse
    buildable_here = layout.is_dense or (layout.assembles and layout.is_sparse)
    if (
        tensor.role == "input"
        and like
        and all(map(chosen, reads))
        and (tensor.prepared or not buildable_here)
    ):
        context.update(name, format=layout, checked=True, localities=())
        context.conversions += (f"{name} is repacked from {tensor.format} to {layout} ahead of the kernel",)
        return Plan(context, plan.blocks)
    writer = next((b for b in reversed(plan.blocks) if b.target.tensor == name), None)
    copy = copy_block(
        next(filter(chosen, reads)), layout if buildable_here else buildable(layout), writer, context
    )
    if tensor.role == "input" and like and all(map(chosen, reads)):
        context.update(copy.name, source=name, label=tensor.label)
    changes: dict[Block, list[Block]] = {}
    for block in plan.blocks:
        if any(map(chosen, block.reads)):
            skips_zeros = block.monoid is None or block.monoid.ignores_zero(block.target.dtype)
            keep_zeros = layout.is_sparse and not tensor.partial and not skips_zeros
            changes[block] = [copy] * (not changes) + [redirect(block, chosen, copy.name, keep_zeros)]
    return _replaced(plan, context, changes)


def _replaced(plan: Plan, context: Context, changes: dict[Block, list[Block]]) -> Plan:
    return Plan(context, tuple(new for block in plan.blocks for new in changes.get(block, [block])))
