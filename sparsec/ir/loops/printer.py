"""The loop IR as a short listing, and its verifier."""

from collections.abc import Collection, Iterator
from textwrap import indent

from sparsec.ir import algebra, loops as ir
from sparsec.ir.loops import visit

_SYMBOLS = {ir.BOTH: "and", ir.EITHER: "or", ir.QUOTIENT: "//", ir.REMAINDER: "%"}


def show_module(module: ir.Module) -> str:
    lines = []
    for procedure in (*module.entries, *module.functions):
        lines.append(f"{procedure.name}({', '.join(var.name for var in procedure.parameters)}):")
        lines += [indent(show_body(procedure.body + procedure.cleanup), "  ")]
    return "\n".join(lines)


def show_body(body: ir.Body) -> str:
    return "\n".join(line for statement in body for line in _lines(statement))


def _lines(statement: ir.Stmt) -> Iterator[str]:
    bodies = visit.bodies(statement)
    yield _head(statement) + (":" if bodies else "")
    for name, body in bodies.items():
        if body and name == "otherwise":
            yield "else:"
        lines = [line for inner in body for line in _lines(inner)]
        yield from (f"  {line}" if name in ("body", "otherwise") else f"  {name}: {line}" for line in lines)


def _head(statement: ir.Stmt) -> str:
    word = type(statement).__name__.lower()
    match statement:
        case ir.Let(var, value, mutable):
            return f"{'var' if mutable else 'let'} {var.name} = {_text(value)}"
        case ir.Assign(target, value):
            return f"{_text(target)} = {_text(value)}"
        case ir.Do(call):
            return _text(call)
        case ir.Comment(text) | ir.Verbatim(text):
            return f"# {text}"
        case ir.Goto(label):
            return f"goto {label.name}"
        case ir.For(var, start, stop, _, mode, step):
            bounds = ", ".join([_text(start), _text(stop), *([str(step)] if step > 1 else [])])
            head = f"{'' if mode is ir.Mode.SERIAL else mode.name.lower()} for {var.name} in range({bounds})"
            notes = _fields(statement, ("var", "start", "stop", "mode", "step"))
            return head.lstrip() + (f" [{notes}]" if notes else "")
    return f"{word} {_fields(statement, ())}".rstrip()


def _fields(statement: ir.Stmt, shown: Collection[str]) -> str:
    """Those that are set. The first needs no name."""
    own = {k: v for k, v in vars(statement).items() if v and k not in shown and not isinstance(v, tuple)}
    texts = [(name, _text(v) if isinstance(v, ir.Expr) else str(v)) for name, v in own.items()]
    return ", ".join(f"{name}={text}" if n or shown else text for n, (name, text) in enumerate(texts))


def _text(node: ir.Expr, is_operand: bool = False) -> str:
    match node:
        case ir.Const(value):
            return str(value)
        case ir.Var(name) | ir.Named(name):
            return name
        case ir.SizeOf(of):
            return f"sizeof({of})"
        case ir.Load(array, offset, dtype):
            lanes = f":+{dtype.lanes}" if isinstance(dtype, ir.Vector) else ""
            return f"{_text(array)}[{_text(offset)}{lanes}]"
        case ir.Member(owner, name):
            return f"{_text(owner)}.{name}"
        case ir.Op(algebra.CAST, (value,), ir.INDEX):
            return _text(value, is_operand)
        case ir.Op(operator, (a, b)) if symbol := _SYMBOLS.get(operator, operator.symbol):
            is_sum, is_loose = operator in (algebra.ADD, algebra.SUBTRACT), operator in algebra.COMPARISONS
            left = _text(a, not (is_loose or is_sum) or ir.is_op(a, *algebra.COMPARISONS))
            is_tighter = is_loose or (is_sum and ir.is_op(b, algebra.MULTIPLY))
            text = f"{left} {symbol} {_text(b, not is_tighter)}"
            return f"({text})" if is_operand else text
        case ir.Op(operator, arguments, dtype):
            name = str(dtype) if operator in (algebra.CAST, ir.AGGREGATE) else operator.name
            return f"{name}({', '.join(map(_text, arguments))})"
    assert isinstance(node, ir.Call)
    return f"{node.function}({', '.join(map(_text, node.arguments))})"


def verify(module: ir.Module) -> None:
    """Assert that each variable is declared before its uses, and assigned only if it is mutable."""
    for procedure in (*module.entries, *module.functions):
        parameters = (*procedure.parameters, ir.CONTEXT, ir.THREADS)
        _verify(procedure.body + procedure.cleanup, dict.fromkeys(parameters, True))


def _verify(body: ir.Body, visible: dict[ir.Expr, bool]) -> None:
    """`visible` tells of each variable whether it is mutable, and gains those that `body` declares."""
    for statement in body:
        var, bodies = visit.declared(statement), visit.bodies(statement)
        own: dict[ir.Expr, bool] = {var: getattr(statement, "mutable", False)} if var else {}
        bound = [node.arguments[5] for node in visit.operations([statement], ir.BOUNDARY)]
        for used in visit.variables(*visit.expressions(statement)):
            is_known = (
                used in visible or used in bound or (used is var and isinstance(statement, ir.Resource))
            )
            assert is_known, f"{_head(statement)}: {used.name} is undeclared"
        if isinstance(statement, ir.Assign) and isinstance(statement.target, ir.Var):
            assert visible[statement.target], f"{_head(statement)}: its target is constant"
        inner = dict(visible) if bodies else visible
        inner |= own
        for name, part in bodies.items():
            _verify(part, inner if name == "setup" else dict(inner))
