"""The compiler: every pass, in order. `sparsec --stage all` prints the program after each."""

from collections.abc import Callable
from contextlib import suppress

from sparsec import limits
from sparsec.backends.c.printer import print_hosted
from sparsec.backends.cuda.printer import print_cuda
from sparsec.compilation import BEFORE_PASSES, Compilation, title
from sparsec.errors import Error, NotationError
from sparsec.frontend.extents import Extents
from sparsec.frontend.types import type_program
from sparsec.ir import loops as ir
from sparsec.ir.loops import visit
from sparsec.ir.notation.program import Program
from sparsec.ir.variant import Variant
from sparsec.lower.cpu import lower_for_cpu
from sparsec.lower.gpu import lower_for_gpu, refuse_on_gpu
from sparsec.passes.checks import insert_checks
from sparsec.passes.dead_code import remove_dead_code
from sparsec.passes.exits import resolve_exits
from sparsec.passes.flags import widen_flags
from sparsec.passes.flatten import flatten_rows
from sparsec.passes.gathers import keep_gathers_scalar
from sparsec.passes.interiors import split_interiors
from sparsec.passes.interrupts import heed_interrupts
from sparsec.passes.memory import place_memory
from sparsec.passes.outline import outline_regions
from sparsec.passes.pivots import split_at_pivots
from sparsec.passes.prefetch import request_lines
from sparsec.passes.speculation import speculate
from sparsec.passes.tails import peel_tails
from sparsec.passes.threads import balance_threads
from sparsec.passes.tidy import tidy
from sparsec.passes.unroll import unroll_loops
from sparsec.passes.vectorize import vectorize
from sparsec.plan.build import build_plan
from sparsec.schedule.apply import apply_schedule
from sparsec.schedule.auto import choose_schedule
from sparsec.schedule.language import read_steps

# Each takes a module of the loop IR and gives a new one.
LOOP_PASSES: dict[str, Callable[[ir.Module], ir.Module]] = {
    "dead-code": remove_dead_code,  # first, so that the next passes see only what matters
    "flatten": flatten_rows,
    "interiors": split_interiors,
    "pivots": split_at_pivots,
    "tails": peel_tails,
    "speculation": speculate,
    "checks": insert_checks,  # before prefetches and vectors disguise the loads of coordinates
    "prefetch": request_lines,
    "threads": balance_threads,
    "vectorize": vectorize,
    "flags": widen_flags,
    "interrupts": heed_interrupts,
    "unroll": unroll_loops,
    "memory": place_memory,
    "exits": resolve_exits,
    "gathers": keep_gathers_scalar,
    "tidy": tidy,
}
STAGES = (*BEFORE_PASSES, *LOOP_PASSES, "loops", "c", "all")


def compile_variant(program: Program, extents: Extents, variant: Variant) -> Compilation:
    """The front end has parsed `program`, resolved its names and found which of its `extents` are equal."""
    try:
        return _compile(program, extents, variant, is_literal=False)
    except Error as refusal:
        if variant.schedule is None and not variant.device:
            raise
        # Patterns that no format shows lead to sparse loops and to assembly. A schedule that was written
        # for dense loops, or a GPU, may refuse those, and then gets the program as its formats have it.
        with suppress(Error):
            return _compile(program, extents, variant, is_literal=True)
        raise refusal from None


def _compile(program: Program, extents: Extents, variant: Variant, is_literal: bool) -> Compilation:
    if variant.device:
        refuse_on_gpu(program)
    typed = type_program(program, extents, variant)
    plan, formats = build_plan(program, typed, variant, is_literal)
    # Steps rewrite the plan, its iteration graphs give the plain nest, and more steps rewrite that.
    if variant.schedule is None:
        scheduled = choose_schedule(plan, variant)
    else:
        scheduled = apply_schedule(plan, read_steps(variant.schedule), variant.definitions)
    analysis = scheduled.loops.analysis
    symbols = [symbol for symbol in extents.symbols if symbol not in dict(variant.constants)]
    if variant.device:
        lowered = lower_for_gpu(analysis, symbols, program.compound_forms())
    else:
        lowered = lower_for_cpu(analysis, symbols, variant)
    module, modules = lowered.module, {}
    for name, run in LOOP_PASSES.items():
        module = modules[name] = run(module)
        if run is peel_tails:  # it has made the last copies of whole nests
            _check_size(module)
    heading = title(typed, analysis)
    code = print_cuda(module, heading) if variant.device else print_hosted(outline_regions(module), heading)
    return Compilation(variant, typed, plan, formats, scheduled, analysis, lowered, modules, code)


def _check_size(module: ir.Module) -> None:
    if sum(len(visit.statements(entry.body)) for entry in module.entries) > limits.C_STATEMENTS:
        raise NotationError(
            f"the kernel would have more than {limits.C_STATEMENTS:,} statements; split the program"
        )
