"""The loop IR as a short listing, for `--stage loops`."""

from collections.abc import Iterator

from sparsec.backends.c.expressions import Expressions
from sparsec.backends.c.names import Names
from sparsec.ir.loops import nodes as ir


def print_loops(procedure: ir.Procedure) -> str:
    names = Names()
    names.declare(procedure.context)
    head = f"{procedure.name}({', '.join(map(names.declare, procedure.parameters))}):"
    return "\n".join([head, *_body(procedure.body + procedure.cleanup, names)])


def print_stages(module: ir.Module) -> str:
    lines: list[str] = []
    for kernel in module.kernels:
        names = Names()
        lines += [
            f"{kernel.name}({', '.join(map(names.declare, kernel.parameters))}):",
            *_body(kernel.body, names),
        ]
    return "\n".join(lines)


def _body(body: ir.Body, outer: Names, *declared: ir.Var) -> Iterator[str]:
    names = Names(outer)
    for var in declared:
        names.declare(var)
    return (f"  {line}" for statement in body for line in _statement(statement, names))


def _statement(statement: ir.Stmt, names: Names) -> Iterator[str]:
    text = Expressions(names).text
    match statement:
        case ir.Let(var, value, mutable):
            initial = text(value) if value else "empty"
            yield f"{'var' if mutable else 'let'} {names.declare(var)}: {var.dtype} = {initial}"
        case ir.Array(var, size):
            yield f"array {names.declare(var)}: {var.dtype[:-1]}[{size}]"
        case ir.Assign(target, value):
            yield f"{text(target)} = {text(value)}"
        case ir.Do(call):
            yield text(call)
        case ir.Jump(kind):
            yield kind
        case ir.For(var, start, stop, body, mode, step):
            bounds = ", ".join([text(start), text(stop), *[str(step)] * (step > 1)])
            yield f"{mode} for {Names(names).declare(var)} in range({bounds}):".lstrip()
            yield from _body(body, names, var)
        case ir.While() | ir.If():
            yield f"{type(statement).__name__.lower()} {text(statement.condition)}:"
            yield from _body(statement.body, names)
            if otherwise := getattr(statement, "otherwise", ()):
                yield from ("else:", *_body(otherwise, names))
        case ir.Section(title, body):
            yield from (f"section {title!r}:", *_body(body, names))
        case ir.Parallel():
            yield f"parallel for {Names(names).declare(statement.part)} in range({text(statement.parts)}):"
            yield from _body(statement.setup + statement.body + statement.cleanup, names, statement.part)
