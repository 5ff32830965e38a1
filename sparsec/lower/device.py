"""A scheduled function becomes stages for a GPU: a gate, and then one kernel for each outermost nest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sparsec.analysis.domains import Analysis
from sparsec.analysis.grid import Grid, grid_of, is_thread
from sparsec.analysis.storage import Buffer
from sparsec.analysis.tiles import BUILT_IN
from sparsec.errors import FormatError, OperandError, ScheduleError
from sparsec.ir import dtypes
from sparsec.ir.abi import Parameter, Status
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.nodes import Address, Body, Group, Loop, Site, blocks_in, loop_sites, read
from sparsec.ir.blocks.tensors import Input, Output, Scratch
from sparsec.ir.dtypes import itemsize
from sparsec.ir.loops import nodes as ir
from sparsec.ir.loops import visit
from sparsec.ir.loops.stages import GlobalArray, Host, Repeat, Stage, Triple
from sparsec.ir.notation import nodes
from sparsec.ir.target import Target
from sparsec.lower import cursors, gate, memory, partition, ranges, threads
from sparsec.lower.nest import lower_node
from sparsec.lower.scope import Memory, Scope
from sparsec.lower.signature import Signature, guard_gathers, most_entries
from sparsec.passes.simplify import simplify

_MOST_BLOCKS = (2**20, 65535, 65535)
_SWEEP = (ir.Const(512), ir.ONE, ir.ONE), (256, 1, 1)  # for a pass over whole arrays
_ALONE = (ir.ONE, ir.ONE, ir.ONE), (1, 1, 1)


@dataclass(frozen=True, slots=True)
class Staged:
    module: ir.Module
    host: Host
    parameters: tuple[Parameter, ...]
    ordered: frozenset[str]  # the unchecked operands that must be canonical


def lower_for_device(analysis: Analysis, symbols: Sequence[str], title: Sequence[str]) -> Staged:
    _check_supported(analysis)
    return _Stager(analysis, symbols).module(title)


def _check_supported(analysis: Analysis) -> None:
    for buffer in analysis.buffers.values():
        if buffer.is_assembled:
            raise FormatError(
                f"{buffer.tensor.label or buffer.tensor.name} would be a sparse tensor with a pattern of its "
                "own, which the CUDA target cannot assemble; ask for a dense result, give the operands one "
                "order of dimensions, or run this on the CPU"
            )
    every = (node for site in analysis.sites for node in nodes.walk(*site.block.expressions))
    if any(node.dtype in dtypes.COMPLEX for node in every):
        raise OperandError(
            "the CUDA target has no complex values; compute the real and imaginary parts apart"
        )
    for loop in (site.loop for site in loop_sites(analysis.function.body)):
        splits = (a.split for a in loop.axis.lineage if isinstance(a, axes.Part))
        if loop.mode == "parallel" or any(split.factor is None for split in splits):
            raise ScheduleError(
                f"{loop.axis.variable} is shared among a CPU's threads; on a GPU, split and bind it"
            )
        if loop.intrinsic in BUILT_IN.values():
            raise ScheduleError(
                "the built-in intrinsics are for a CPU's vectors; on a GPU, bind the tile's loops"
            )


class _Stager:
    def __init__(self, analysis: Analysis, symbols: Sequence[str]) -> None:
        self.analysis, self.signature = analysis, Signature(analysis, symbols, Target())
        self.top, self.unit = self.signature.top, self.signature.top.unit
        self.unit.context_pointer = self.signature.declare(Parameter("status"), "context", "sc_context*")
        self.host = self.signature.bounded(self.top, by_lengths=True)
        self.temporaries: list[GlobalArray] = []
        self.kernels: list[ir.Kernel] = []
        self.is_gated = bool(analysis.context.faults) or bool(self.signature.unchecked)

    def module(self, title: Sequence[str]) -> Staged:
        stages = list(self._stages(self.top, self.analysis.function.body, (), ()))
        loops = tuple(statement for kernel in self.kernels for statement in kernel.body)
        used, vetting = read(*self.analysis.function.body), self.top.child()
        ordered = {
            t.name
            for t in self.signature.unchecked
            if t.name in used and gate.needs_order(self.top, t, loops)
        }
        guard_gathers(vetting)
        for tensor in self.signature.unchecked:
            self.signature.vet(vetting, tensor, coordinates=True, is_ordered=tensor.name in ordered)
        reporting = self.top.child()
        for number, fault in enumerate(self.analysis.context.faults):
            gate.fail(reporting, self.top.memory[fault.flag].values[0], ir.Const(Status.OUTSIDE + number))
        if vetting.body:
            stages.insert(0, self._stage("Vets the operands", vetting.body, *_SWEEP))
            self.kernels.insert(0, self.kernels.pop())
        if reporting.body:
            stages.append(self._stage("Reports subscripts that were out of range", reporting.body, *_ALONE))
        parameters = self.signature.parameters
        numbers = {var: parameter for parameter, var in parameters.items() if not parameter.is_pointer}
        lets = tuple(statement for statement in self.host.body if isinstance(statement, ir.Let))
        host = Host(numbers, lets, tuple(self.temporaries), tuple(stages), self.is_gated)
        module = ir.Module(tuple(title), tuple(self.kernels), tuple(self.unit.routines.values()))
        return Staged(module, host, tuple(parameters), frozenset(ordered))

    def _stages(
        self, scope: Scope, body: Body, address: Address, above: tuple[Loop | Group, ...]
    ) -> Iterator[Stage | Repeat]:
        for buffer in self.analysis.buffers.values():
            if buffer.scope == address and not isinstance(buffer.tensor, Input):
                scope.memory[buffer.tensor.name] = self._in_global_memory(buffer)
        for number, node in enumerate(body):
            site = Site(node, (*address, number), above)
            if isinstance(node, Loop) and node.is_sequential:
                inner, step = scope.child(), Parameter("step", node.axis.name)
                if not isinstance(node.axis, axes.Index):
                    raise ScheduleError(
                        "on a GPU, the host runs the steps of a scan, so its loop cannot be split"
                    )
                ranges.bind(
                    inner,
                    node.axis,
                    self.signature.declare(step, node.axis.variable),
                    partition.thread_shares(node),
                )
                stages = tuple(self._stages(inner, node.body, site.address, (*above, node)))
                yield Repeat(step, ranges.natural(self.host, node.axis), stages)
            elif isinstance(node, Group) and any(s.loop.is_sequential for s in loop_sites(node.body)):
                yield from self._stages(scope.child(), node.body, site.address, (*above, node))
            else:
                yield self._nest(scope, site)

    def _in_global_memory(self, buffer: Buffer) -> Memory:
        tensor = buffer.tensor
        if isinstance(tensor, Scratch) or (tensor.double_buffered and not tensor.is_state):
            raise ScheduleError(
                f"on a GPU, {tensor.name} cannot be a cache of all threads; compute it under a loop"
            )
        positions = (
            [self.host.memory[tensor.pattern.owner].counts[buffer.levels - 1]] if tensor.pattern else []
        )

        def array(name: str, dtype: str, sizes: list[ir.Expr]) -> ir.Expr:
            self.temporaries.append(GlobalArray(Parameter("temporary", name), dtype, memory.product(sizes)))
            return self.signature.declare(Parameter("temporary", name), name, f"{dtype}*")

        held, flagged = (
            [*positions, *(self.host.least(w.size) for w in windows)]
            for windows in (buffer.windows, buffer.flag_windows)
        )
        stored = (
            self.top.memory[tensor.name].values
            if isinstance(tensor, Output)
            else array(tensor.name, tensor.dtype, held)
        )
        return Memory(
            stored, array(f"{tensor.name}_present", "bool", flagged) if buffer.has_flag_array else None
        )

    def _nest(self, scope: Scope, site: Site) -> Stage:
        grid, blocks = grid_of(site, self.analysis), blocks_in(site.node)
        # An init that was lifted out of its nest has no loops for a schedule to name.
        is_init = isinstance(site.node, Loop) and [block.role for block in blocks] == ["init"]
        if is_init and all(map(is_thread, grid.bound.values())):
            body = self._lowered(scope, Grid(site, self.analysis, {}, {}, {}))
            return self._stage(f"Initialises {blocks[0].target.tensor}", threads.spread(body), *_SWEEP)
        body = self._lowered(scope, grid)
        shared = (s for s in visit.statements(body) if isinstance(s, ir.Array) and s.shared)
        if sum(s.size * itemsize(s.var[0].dtype) for s in shared) > threads.SHARED_BYTES:
            raise ScheduleError(
                f"a stage may have {threads.SHARED_BYTES // 1024} KiB of shared memory; split its "
                "loops further"
            )
        x, y, z = (grid.sizes.get(f"threadIdx.{axis}", 1) for axis in "xyz")
        return self._stage(f"Computes {blocks[-1].target.tensor}", body, self._blocks(grid), (x, y, z))

    def _lowered(self, scope: Scope, grid: Grid) -> ir.Body:
        self.unit.grid, outer = grid, scope.child()
        for name, dimension in grid.lanes.items():  # each lane holds only its own
            buffer = self.analysis.buffers[name]
            windows = tuple(window for window in buffer.windows if window.dimension != dimension)
            self.analysis.buffers[name] = replace(buffer, windows=windows)
        if self.is_gated:
            outer.emit(*ir.bail_unless(self.unit.succeeding))
        inner = self.signature.bounded(outer)
        cursors.resolve(inner, self.analysis.paths(grid.top.node))
        lower_node(inner, grid.top)
        return simplify((*outer.body, *inner.body))

    def _blocks(self, grid: Grid) -> Triple:
        counts = [ir.index(1)] * 3
        for site in (
            site for site in grid.inside if not is_thread(grid.bound.get(site.address, "threadIdx"))
        ):
            number = "xyz".index(site.loop.mode[-1])
            extent = ranges.natural(self.host, site.loop.axis, most_entries(self.host))
            if traversal := self.analysis.domain(site).sole:
                extent = ir.minimum(
                    extent, self.host.memory[traversal.path.owner].counts[len(traversal.path.steps) - 1]
                )
            counts[number] = ir.maximum(counts[number], ir.minimum(extent, ir.Const(_MOST_BLOCKS[number])))
        return counts[0], counts[1], counts[2]

    def _stage(self, wish: str, body: ir.Body, grid: Triple, block: tuple[int, int, int]) -> Stage:
        body = simplify(visit.substitute_body((*self.top.body, *body), {self.unit.threads: ir.ONE}))
        used = {
            node for statement in visit.statements(body) for node in visit.walk(*visit.expressions(statement))
        }
        own = {parameter: var for parameter, var in self.signature.parameters.items() if var in used}
        name = f"sparsec_stage{len(self.kernels)}"
        self.kernels.append(ir.Kernel(name, wish, tuple(own.values()), body, block))
        return Stage(name, tuple(own), grid, block)
