"""The commands that show how a program compiles: the default one, and `explain`."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from sparsec.cli import terminal
from sparsec.cli.compiling import Compiled, compile_like, compile_without_operands, kernel_for
from sparsec.cli.job import read_job
from sparsec.cli.operands import load_operands
from sparsec.errors import Error
from sparsec.interop.files.streams import writing


def _write(texts: dict[str, str]) -> None:
    """Write each text to its path. No file is replaced before all are written."""
    with ExitStack() as stack:
        for path, text in texts.items():
            file = stack.enter_context(writing(path))
            file.write(text.encode())
            file.flush()


def dump(arguments: argparse.Namespace) -> int:
    output, header = (None if arguments.output == "-" else arguments.output), arguments.header
    exports = arguments.name is not None or header is not None
    if exports and arguments.stage != "c":
        raise Error(f"--name and --header export C, so they do not go with --stage {arguments.stage}")
    if header in ("", "-"):
        raise Error("--header takes the name of a file; with only --name, the C includes the header")
    if header is not None and output is not None and Path(header).resolve() == Path(output).resolve():
        raise Error(f"-o and --header both name {header}")
    if exports and arguments.target == "cuda":
        raise Error("--name and --header export C, so they do not go with --target cuda")
    compiled = compile_without_operands(read_job(arguments).as_notation(), arguments.index_type)
    text, files = compiled.stage(arguments.stage), {}
    if exports:
        from sparsec.cli.export.header import header_text
        from sparsec.cli.export.interface import interface_of
        from sparsec.cli.export.source import source_text

        interface = interface_of(Path(header).stem if arguments.name is None else arguments.name, compiled)
        text = source_text(interface, text)
        files = {} if header is None else {header: header_text(interface)}
    _write(files if output is None else files | {output: text})
    if output is None:
        (terminal.print_c if arguments.stage == "c" else sys.stdout.write)(text)
    return 0


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))


def _graphviz(compiled: Compiled) -> str:
    """The iteration graphs in DOT. Each block is a cluster of its loops, and each edge names its access."""
    from sparsec.ir.notation.printer import show

    lines = ["digraph iteration {"]
    for number, graph in enumerate(compiled.compilation.scheduled.loops.graphs):
        nodes = {loop: _quoted(f"{graph.block.name}.{loop}") for loop in graph.order[0]}
        body = [f"label={_quoted(str(graph.block))};"]
        body += [f"{node} [label={_quoted(str(loop))}];" for loop, node in nodes.items()]
        for access, edges in graph.edges.items():
            body += [f"{nodes[a]} -> {nodes[b]} [label={_quoted(show(access))}];" for a, b in edges]
        lines += [f"  subgraph cluster{number} {{", *(f"    {line}" for line in body), "  }"]
    return "\n".join([*lines, "}", ""])


def explain(arguments: argparse.Namespace) -> int:
    job = read_job(arguments)
    if arguments.operands or arguments.input:
        job, operands = load_operands(job, arguments)
        compiled = compile_like(job, kernel_for(job, operands))
    else:
        compiled = compile_without_operands(job.as_notation())
    if arguments.dot:
        text = _graphviz(compiled)
    else:
        text = compiled.stage("graph") if arguments.graph else compiled.compilation.explanation() + "\n"
    if arguments.output in (None, "-"):
        terminal.print_report(text)
    else:
        _write({arguments.output: text})
    return 0
