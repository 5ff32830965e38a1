"""The commands that show how a program compiles: the default one, and `explain`."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

import sparsec
from sparsec.cli import internals, terminal
from sparsec.cli.job import read_job
from sparsec.cli.operands import load_operands, sources
from sparsec.interop.files.streams import writing


def _write(texts: dict[str, str]) -> None:
    """No file is replaced before all are written."""
    with ExitStack() as stack:
        for path, text in texts.items():
            file = stack.enter_context(writing(path))
            file.write(text.encode())
            file.flush()


def dump(arguments: argparse.Namespace) -> int:
    output, header = (None if arguments.output == "-" else arguments.output), arguments.header
    exports = arguments.name is not None or header is not None
    if exports and arguments.stage != "c":
        raise sparsec.Error(f"--name and --header export C, so they do not go with --stage {arguments.stage}")
    if header in ("", "-"):
        raise sparsec.Error("--header takes the name of a file; with only --name, the C includes the header")
    if header is not None and output is not None and Path(header).resolve() == Path(output).resolve():
        raise sparsec.Error(f"-o and --header both name {header}")
    job = internals.as_notation(read_job(arguments))
    compiled, files = internals.compiled(job, index_type=arguments.index_type), {}
    if exports:
        from sparsec.cli.export import Export, check_name

        name = Path(header).stem if arguments.name is None else arguments.name
        check_name(name)
        export = Export(name, compiled.interface())
        text, files = export.source(), {} if header is None else {header: export.header()}
    else:
        text = compiled.stage(arguments.stage)
    _write(files if output is None else files | {output: text})
    if output is None:
        (terminal.print_c if arguments.stage == "c" else sys.stdout.write)(text)
    return 0


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))


def _graphviz(graphs: list[internals.Graph]) -> str:
    """Each block is a cluster of its loops, and each edge has the access that demands it."""
    lines = ["digraph iteration {"]
    for number, graph in enumerate(graphs):
        nodes = {loop: _quoted(f"{graph.block}.{loop}") for loop in graph.loops}
        body = [f"label={_quoted(graph.statement)};"]
        body += [f"{node} [label={_quoted(loop)}];" for loop, node in nodes.items()]
        body += [f"{nodes[a]} -> {nodes[b]} [label={_quoted(access)}];" for a, b, access in graph.edges]
        lines += [f"  subgraph cluster{number} {{", *(f"    {line}" for line in body), "  }"]
    return "\n".join([*lines, "}", ""])


def explain(arguments: argparse.Namespace) -> int:
    job = read_job(arguments)
    if given := sources(job, arguments):
        job, operands = load_operands(job, given)
        compiled = internals.compiled(job, internals.kernel(job, operands))
    else:
        compiled = internals.compiled(internals.as_notation(job))
    if arguments.dot:
        text = _graphviz(compiled.graphs())
    else:
        text = compiled.stage("graph") if arguments.graph else compiled.explanation()
    if arguments.output in (None, "-"):
        terminal.print_report(text)
    else:
        _write({arguments.output: text})
    return 0
