"""A scheduled function becomes stages for a GPU: one for each outermost nest, and others that check data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sparsec.analysis.domains import Analysis
from sparsec.analysis.grid import Grid, grid_of, is_thread
from sparsec.analysis.storage import Buffer, Window
from sparsec.analysis.tiles import BUILT_IN
from sparsec.errors import FormatError, NotationError, OperandError, ScheduleError, pointing
from sparsec.ir import loops as ir
from sparsec.ir.abi import Parameter
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.nodes import Group, Loop, Site, blocks_in, loop_sites, written
from sparsec.ir.blocks.tensors import Input, Scratch, Sorted
from sparsec.ir.dtypes import BOOL, DType
from sparsec.ir.loops import visit
from sparsec.ir.loops.stages import GlobalArray, Host, Repeat, Stage, Triple
from sparsec.ir.notation import nodes
from sparsec.ir.notation.program import Form, Program
from sparsec.ir.target import Target
from sparsec.lower import partition, ranges
from sparsec.lower.bounds import most_iterations
from sparsec.lower.nest import Nests
from sparsec.lower.scope import Memory, Scope, Unit
from sparsec.lower.signature import Lowered, Signature
from sparsec.lower.validation import refuse_empty_gathers, report_faults, with_untrusted
from sparsec.lower.writers.grid import SHARED_BYTES, GridWriter, merge_updates

_MOST_BLOCKS = (2**20, 65535, 65535)
_SWEEP = (ir.Const(512), ir.ONE, ir.ONE), (256, 1, 1)  # for a pass over whole arrays
_ALONE = (ir.ONE, ir.ONE, ir.ONE), (1, 1, 1)


def lower_for_gpu(analysis: Analysis, symbols: Sequence[str], forms: Mapping[str, Form]) -> Lowered:
    """`forms` has what the user wrote, for the temporaries that the front end made."""
    _check_supported(analysis, forms)
    return _Stager(analysis, symbols).lowered()


def refuse_on_gpu(program: Program) -> None:
    for form, span in program.sequential_forms():
        raise NotationError(pointing(f"the CUDA target cannot run {form}; run it on the CPU", span))


def _check_supported(analysis: Analysis, forms: Mapping[str, Form]) -> None:
    for buffer in analysis.buffers.values():
        if buffer.is_assembled and buffer.tensor.name in forms:
            form, span = forms[buffer.tensor.name]
            message = (
                f"{form} needs a sparse tensor with a pattern of its own here, which the CUDA target cannot "
                "assemble; pass dense operands, or run this on the CPU"
            )
            raise FormatError(pointing(message, span))
        if isinstance(buffer.tensor, Sorted):
            raise FormatError(f"{buffer.tensor.name} has to be sorted, which the CUDA target cannot do")
        if buffer.is_assembled:
            raise FormatError(
                f"{buffer.tensor.label or buffer.tensor.name} would be a sparse tensor with a pattern of its "
                "own, which the CUDA target cannot assemble; ask for a dense result, give the operands one "
                "order of dimensions, or run this on the CPU"
            )
    if any(node.dtype.is_complex for site in analysis.sites for node in nodes.walk(*site.block.expressions)):
        raise OperandError(
            "the CUDA target has no complex values; compute the real and imaginary parts apart"
        )
    for loop in (site.loop for site in loop_sites(analysis.function.body)):
        splits = (a.split for a in loop.axis.lineage if isinstance(a, axes.Part))
        if loop.mode == "parallel" or any(split.factor is None for split in splits):
            raise ScheduleError(
                f"{loop.axis.name} is shared among a CPU's threads; on a GPU, split and bind it"
            )
        if loop.intrinsic in BUILT_IN.values():
            raise ScheduleError(
                "the built-in intrinsics are for a CPU's vectors; on a GPU, bind the tile's loops"
            )


class _Stager:
    def __init__(self, analysis: Analysis, symbols: Sequence[str]) -> None:
        self.analysis, self.signature = analysis, Signature(Unit(analysis, Target()), symbols)
        self.signature.variables[Parameter("status")] = ir.CONTEXT
        self.top = self.signature.top
        self.host = self.signature.counted(self.top, by_lengths=True)
        self.can_fail = bool(analysis.context.faults or self.signature.untrusted)
        self.temporaries: list[GlobalArray] = []
        self.entries: list[ir.Procedure] = []
        self.functions: dict[str, ir.Procedure] = {}

    def lowered(self) -> Lowered:
        before, stages = self.top.child(), list[Stage | Repeat]()
        refuse_empty_gathers(before)
        if before.body or self.signature.untrusted:
            stages.append(self._stage("Validates the operands", before.body, *_SWEEP))
        stages += self._stages(self.top, self.analysis.function.outermost)
        report_faults(after := self.top.child(), self.top.memory)
        if after.body:
            stages.append(self._stage("Reports subscripts that were out of range", after.body, *_ALONE))
        parameters = self.signature.parameters
        entries = tuple(replace(entry, parameters=tuple(parameters)) for entry in self.entries)
        module = with_untrusted(
            ir.Module(entries, tuple(self.functions.values())), self.signature, on_gpu=True
        )
        numbers = {var: parameter for var, parameter in parameters.items() if not parameter.is_pointer}
        lets = tuple(statement for statement in self.host.body if isinstance(statement, ir.Let))
        host = Host(numbers, lets, tuple(self.temporaries), tuple(stages), self.can_fail)
        return Lowered(module, parameters, host)

    def _stages(self, scope: Scope, children: Sequence[Site]) -> Iterator[Stage | Repeat]:
        for buffer in self.analysis.buffers.values():
            if children and buffer.scope == children[0].address[:-1] and not isinstance(buffer.tensor, Input):
                scope.memory[buffer.tensor.name] = self._in_global_memory(buffer)
        for site in children:
            match node := site.node:
                case Loop(axis=axes.Index() as axis, is_sequential=True):
                    inner, step = scope.child(), Parameter("step", axis.name)
                    counter, count = (
                        self.signature.declare(step, axis.name),
                        ranges.full_extent(self.host, axis),
                    )
                    ranges.bind(inner, axis, counter, partition.thread_ranges(node))
                    yield Repeat(step, count, tuple(self._stages(inner, site.children())))
                case Loop(is_sequential=True):
                    raise ScheduleError(
                        "on a GPU, the host runs the steps of a scan, so its loop cannot be split"
                    )
                case Group() if any(inside.loop.is_sequential for inside in loop_sites(node.body)):
                    yield from self._stages(scope.child(), site.children())
                case _:
                    yield self._nest(scope, site)

    def _in_global_memory(self, buffer: Buffer) -> Memory:
        tensor, name = buffer.tensor, buffer.tensor.name
        if isinstance(tensor, Scratch) or (tensor.double_buffered and not tensor.is_state):
            raise ScheduleError(f"on a GPU, {name} cannot be a cache of all threads; compute it under a loop")
        counts = self.host.memory[tensor.pattern.owner].counts if tensor.pattern else ()
        positions = counts[buffer.levels - 1 : buffer.levels]

        def array(name: str, dtype: DType, windows: Sequence[Window]) -> ir.Expr:
            count = self.host.size(windows, *positions)
            self.temporaries.append(GlobalArray(Parameter("temporary", name), dtype, count))
            return self.signature.declare(Parameter("temporary", name), name, ir.Pointer(dtype))

        output = self.signature.outputs.get(name)
        stored = output.values if output else array(name, tensor.dtype, buffer.windows)
        flagged = buffer.flagged(buffer.windows)
        flags = array(f"{name}_present", BOOL, flagged) if buffer.has_flag_array else None
        return Memory(stored, buffer.windows, flags)

    def _nest(self, scope: Scope, site: Site) -> Stage:
        grid, blocks = grid_of(site, self.analysis), blocks_in(site.node)
        # An init that was lifted out of its nest has no loops for a schedule to name.
        is_init = isinstance(site.node, Loop) and [block.role for block in blocks] == ["init"]
        if is_init and all(map(is_thread, grid.bound.values())):
            body = self._lowered(scope, Grid(site, self.analysis, {}, {}, {}))
            return self._stage(f"Initialises {blocks[0].writes}", _spread(body), *_SWEEP)
        body = self._lowered(scope, grid)
        serial = (s.node for s in grid.inside if isinstance(s.node, Loop) and s.address not in grid.bound)
        if any(len(entries.axes) > 1 for loop in serial for entries in loop.axis.entries):
            body = merge_updates(body)
        shared = (s for s in visit.statements(body) if isinstance(s, ir.Array) and s.shared)
        if sum(s.size * s.var.scalar.itemsize for s in shared) > SHARED_BYTES:
            raise ScheduleError(
                f"a stage may have {SHARED_BYTES // 1024} KiB of shared memory; split its loops further"
            )
        x, y, z = (grid.sizes.get(f"threadIdx.{axis}", 1) for axis in "xyz")
        return self._stage(f"Computes {blocks[-1].writes}", body, self._blocks(grid), (x, y, z))

    def _lowered(self, scope: Scope, grid: Grid) -> ir.Body:
        inner = self.signature.counted(replace(scope, unit=replace(scope.unit, grid=grid)))
        targets = written(grid.top.node)
        nests = Nests(
            {name: GridWriter(b, grid) for name, b in self.analysis.buffers.items() if name in targets}
        )
        nests.lower_node(inner, grid.top)
        self.functions |= nests.functions
        return (ir.STOP_IF_FAILED, *inner.body) if self.can_fail else inner.body

    def _blocks(self, grid: Grid) -> Triple:
        counts = [ir.index(1)] * 3
        for site in grid.inside:
            if site.address in grid.bound and not is_thread(grid.bound[site.address]):
                number = "xyz".index(site.loop.mode[-1])
                extent = most_iterations(self.host, site.loop.axis)
                if sole := self.analysis.domain(site).sole:
                    extent = ir.minimum(extent, self.host.count(sole.path))
                extent = ir.minimum(extent, ir.Const(_MOST_BLOCKS[number]))
                counts[number] = ir.maximum(counts[number], extent)
        return counts[0], counts[1], counts[2]

    def _stage(self, purpose: str, body: ir.Body, grid: Triple, block: tuple[int, int, int]) -> Stage:
        name = f"sparsec_stage{len(self.entries)}"
        comment = f"{purpose}, in blocks of {' x '.join(map(str, block))} threads."
        self.entries.append(ir.Procedure(name, (), ir.VOID, self.top.body + body, comment, block=block))
        return Stage(name, grid, block)


def _spread(body: ir.Body) -> ir.Body:
    """Share independent iterations among all threads, numbered so that neighbours write side by side."""
    return tuple(_collapsed(s) if isinstance(s, ir.For) else visit.map_bodies(s, _spread) for s in body)


def _is_rectangular(outer: ir.For, between: Sequence[ir.Stmt], inner: ir.For) -> bool:
    varying = {outer.var, *map(visit.declared, between)}
    is_perfect = outer.start == ir.ZERO and all(isinstance(statement, ir.Let) for statement in between)
    return is_perfect and varying.isdisjoint(visit.variables(inner.stop))


def _collapsed(loop: ir.For) -> ir.Strided:
    match loop.body:
        case (*lets, ir.For(start=ir.ZERO) as inner) if _is_rectangular(loop, lets, inner):
            row, column = ir.quotient(loop.var, inner.stop), ir.remainder(loop.var, inner.stop)
            body = visit.specialise((*lets, *inner.body), {loop.var: row, inner.var: column})
            return _collapsed(replace(loop, stop=loop.stop * inner.stop, body=body))
    return ir.Strided(loop.var, loop.start, loop.stop, loop.body)
