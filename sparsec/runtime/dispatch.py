"""The path of every call, on any back end: signature, variant, launch."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from itertools import zip_longest
from typing import Any

from sparsec.backends.artifact import Artifact
from sparsec.backends.exchange import Array
from sparsec.backends.interface import Launch, LaunchSpec
from sparsec.errors import OperandError
from sparsec.formats.storage import Storage
from sparsec.ir.abi import Status
from sparsec.ir.formats import Format
from sparsec.ir.variant import Variant
from sparsec.runtime import destination, failures, foresight, refills, unsorted
from sparsec.runtime.budget import Budget, room_for_copy, warn
from sparsec.runtime.calls import Attempt, PreparedCall, Request, solve
from sparsec.runtime.destination import Destination
from sparsec.runtime.lending import FLEETING, Lenders
from sparsec.runtime.operands import Value, Values, adapt, conversion, map_arrays, packed
from sparsec.runtime.options import CALL_OPTIONS, Choices, Options, Sizes, split_keywords
from sparsec.runtime.repacking import in_place, needs_repacking, packing_key, repacked
from sparsec.runtime.results import ResultTypes, Shortcut, as_asked, as_result, unshared
from sparsec.runtime.signature import PROBES, arrays_of, is_direct, probe_other, probes_diagonals, surely_fits
from sparsec.runtime.unsorted import WORTH_COMPILING
from sparsec.runtime.validation import check_fit, validate
from sparsec.runtime.variants import Description, Family

SIGNATURES = 128  # that one kernel remembers

Filler = Callable[[Array], Value]  # from the values that a user passes for a pattern


class Dispatcher:
    """Runs a family's variants, with some operands bound. Threads that race on its caches lose only time."""

    serves_users = True  # who are warned of dense work, and get their own types

    def __init__(
        self, family: Family, bound: Values, patterns: Mapping[str, Filler], required: Choices
    ) -> None:
        """`patterns` make canonical operands on bound patterns. `required` has the formats to convert to."""
        self.family, self.bound, self.patterns, self.required = family, bound, patterns, required
        self.backend, self.tensors = family.backend, family.program.inputs
        self.names = [name for name in self.tensors if name not in bound]  # that calls pass
        self.calls: dict[Hashable, PreparedCall] = {}  # by signature
        self._latest: tuple[list[Hashable], PreparedCall | None] = [], None
        self._runs = 0  # since a signature was last new
        self._lenders = Lenders(family, bound)
        self._bound_inputs: dict[Hashable, dict[str, Storage]] = {}
        self._result_patterns: dict[Hashable, dict[str, Storage]] = {}

    def run(self, operands: Mapping[str, Any], request: Request, threads: int | None) -> Any:
        """The result of a call. `operands` has as many items as there are `names`.

        The loop repeats only with operands or a request that need one change fewer, so it ends. Solvers
        call small kernels over and over, so a known signature takes as few steps as it can.
        """
        has_warned = False
        self._runs += 1
        while True:
            signature = [request.key]
            arrays: list[Array] = []
            for name in self.names:
                operand = operands.get(name)
                signature.append(PROBES.get(type(operand), probe_other)(operand, arrays))
            latest, call = self._latest  # comparing costs less than hashing
            if call is None or latest != signature:
                if (call := self._find(tuple(signature), operands, request)) is None:
                    operands = self._adapted(operands, request, threads)
                    continue
                if call.warning is None:  # so that the calls that skip this branch need not ask
                    self._latest = signature, call
                elif not has_warned:
                    has_warned = True
                    warn(call.warning)

            launch = call.launch
            if call.reads_values:
                launch, arrays = self._with_repacked(launch, operands, threads)
            try:
                if call.returns_array or call.shortcut:
                    arrays.append(launch.allocators[0]())
                elif call.fills_array:
                    out = request.outs[0].array  # type: ignore[union-attr]
                    arrays.append(out if destination.is_safe(out, launch, arrays) else launch.allocators[0]())
                else:
                    equal = partial(launch.are_equal, threads=threads)
                    destination.add_outputs(launch, arrays, dict(self._outs(request)), equal)
            except MemoryError:
                raise call.budget.no_room_for_results() from None
            try:
                status = launch.run(arrays, threads)
            except MemoryError:  # for a GPU, it is the host that allocates temporaries
                status = Status.NO_MEMORY
            if status:
                operands, request = self._retry(status, call, operands, request, threads)
                continue
            if call.returns_array:
                return arrays[-1] if arrays[-1].ndim else arrays[-1][()]
            if call.fills_array:
                if arrays[-1] is not out:
                    out[...] = arrays[-1]
                return out
            if call.shortcut and (result := call.shortcut.result(launch, arrays, threads)) is not None:
                return result
            results = launch.results(arrays)
            if call.patterns_key is not None:
                self._result_patterns[call.patterns_key] = refills.patterns_of(results, launch.artifact)
                self.calls.pop(tuple(signature), None)  # so that the next call prepares a refill
                self._latest = [], None
            return self._deliver(results, call, request, threads)

    def foresee(self, operands: Mapping[str, Any], request: Request) -> None:
        """Plan the kernel that a call with the like of `operands` will need, and begin to build it."""
        if not self._needs_conversion(values := self._values(operands)):
            self.backend.begin_build(self.family.artifact(self._variant(values, request)[0]))

    def check_names(self, operands: Mapping[str, Any]) -> None:
        """Raise unless `operands` has just the `names`."""
        given = split_keywords(None, operands, self.tensors, CALL_OPTIONS)[0]
        if again := [name for name in given if name in self.bound]:
            raise OperandError(f"{again[0]} is bound already; bind it anew to change it")
        if missing := [name for name in self.names if name not in given]:
            listed = ", ".join(f"{name}=" for name in missing)
            advice = self.family.program.instead_of_passing(missing[0])
            raise OperandError(f"the operand {missing[0]} is missing; pass {listed}{advice}")

    def _find(self, key: Hashable, operands: Mapping[str, Any], request: Request) -> PreparedCall | None:
        """The call for the signature `key`, prepared if it is new. None if the operands need adapting."""
        if call := self.calls.get(key):
            return call
        passed = {self.tensors[name]: operands.get(name) for name in self.names}
        if not all(map(is_direct, passed.values())):
            return None
        if len(self.calls) >= SIGNATURES:
            self.calls.clear()
            self._result_patterns.clear()
        is_back = self._lenders.has_met(mark := hash(key))
        lent = self._lenders.lend(passed, request) if is_back or self._runs <= FLEETING else None
        if isinstance(lent, PreparedCall):
            call, self._runs = lent, 0
            if not is_back:  # most never are, and to pile them up would set off Python's collector
                self._lenders.meet(mark)
                return call
        elif self._needs_conversion(values := self._values(operands)):
            return None
        else:
            request = replace(request, variant=lent) if lent else request
            self._lenders.note(call := self._prepare(operands, values, request), passed, request)
        self.calls[key], self._runs = call, 0
        return call

    def _outs(self, request: Request) -> list[tuple[str, Destination | None]]:
        return list(zip_longest(self.family.outputs, request.outs))

    def _values(self, operands: Mapping[str, Any]) -> dict[str, Value]:
        return {name: adapt(name, operands[name], self.backend) for name in self.names}

    def _needs_conversion(self, values: Values) -> bool:
        return any(conversion(value, self.required.get(name)) for name, value in values.items())

    def _adapted(
        self, operands: Mapping[str, Any], request: Request, threads: int | None
    ) -> dict[str, Value]:
        """The operands as values in the required formats."""
        if not all(name in operands for name in self.names):
            self.check_names(operands)
        if not self._needs_conversion(values := self._values(operands)):
            return values
        solve(self.family, {**values, **self.bound}, request)  # so that a wrong shape is reported first
        for name, value in values.items():
            if layout := conversion(value, self.required.get(name)):
                values[name] = replace(self._convert(name, value, layout, threads), heritable=True)
        return values

    def _convert(self, name: str, value: Value, layout: Format, threads: int | None) -> Value:
        """A private, canonical copy in `layout`. A kernel makes it, if one for the CPU can assemble that."""
        if not (self.backend.on_host and layout.is_sparse and layout.assembles):
            return packed(name, value, layout, self.backend)
        with room_for_copy(name, value.storage.shape, layout):
            copy = _copier(layout, value.storage.format.is_dense).copy(name, value, threads)
        return replace(value, storage=copy, raw=False)

    def _convert_once(self, name: str, value: Value, layout: Format) -> Value:
        """NumPy needs no wait for the C compiler. Only for a large matrix is that repaid."""
        is_dealt = len(layout.slots) == 2 and layout.has_dense_rows
        if not is_dealt or value.storage.values.size < WORTH_COMPILING:
            return packed(name, value, layout, self.backend)
        return self._convert(name, Value(value.storage, value.dtype), layout, threads=None)

    def _describe(self, values: Values) -> list[Description]:
        every = {**values, **self.bound}
        return [self.family.describe(name, every[name]) for name in self.tensors]

    def _variant(self, values: Values, request: Request) -> tuple[Variant, Sizes]:
        """With the extents. What all variants need is begun, so that it builds while this one is planned."""
        extents, asked = solve(self.family, {**values, **self.bound}, request)
        variant = request.variant or self.family.variant(self._describe(values), extents, asked, request.wide)
        self.backend.warm_up(variant)
        return variant, extents

    def _prepare(self, operands: Mapping[str, Any], values: Values, request: Request) -> PreparedCall:
        """Choose the variant for a new signature, and load it."""
        family, (variant, extents) = self.family, self._variant(values, request)
        artifact, fixed, patterns_key = family.artifact(variant), dict[str, Storage](), None
        if fixes_patterns := self.fixes_patterns(artifact):
            # Whichever variant assembled them, results of these extents and formats have the same patterns.
            layouts = tuple(output.layout for output in artifact.outputs)
            patterns_key = tuple(extents.items()), layouts, variant.index_type
            if known := self._result_patterns.get(patterns_key):
                artifact, patterns_key = family.artifact(replace(variant, refills=True)), None
                fixed = refills.with_hints(known, artifact)
        for symbol in artifact.ranges.keys() & extents.keys() - set(self.tensors.values()):
            check_fit("a size", extents[symbol], artifact.ranges[symbol])
        for name in self.bound:
            fixed |= self._inputs_of_bound(name, artifact)
        spec = LaunchSpec(artifact, fixed, extents, family.shapes_of_outputs(extents), variant.index_type)
        if self.serves_users:
            foresight.use_wait(self.backend, spec)
        is_single = self.serves_users and self.backend.on_host and not family.returns_tuple
        is_bare, out = is_single and not request.outs, request.outs[0] if is_single and request.outs else None
        repacks = any(
            probes_diagonals(operands[name]) or needs_repacking(self.tensors[name], value.storage, artifact)
            for name, value in values.items()
            if not in_place(self.tensors[name], operands[name], artifact)
        )
        held = {self.tensors[name]: value.storage for name, value in {**values, **self.bound}.items()}
        budget = Budget.of(artifact.expenses, extents, held, [out.array for out in request.outs if out])
        inputs = self._inputs(operands, values, artifact, threads=1)
        try:
            launch = self.backend.launch(spec, inputs)
        except MemoryError:
            raise budget.no_room_for_results() from None
        ranged = ((name, artifact.ranges.get(self.tensors[name])) for name in values)
        types, first = ResultTypes.of([*values.values(), *self.bound.values()]), artifact.outputs[0]
        return PreparedCall(
            variant,
            launch,
            types,
            reads_values=repacks or not all(surely_fits(values[name], fits) for name, fits in ranged if fits),
            returns_array=is_bare and destination.is_plain_array(first),
            fills_array=bool(out and out.is_plain and destination.is_like_result(out.array, first, launch)),
            shortcut=Shortcut.of(launch, types) if is_bare and patterns_key is None else None,
            fixes_patterns=fixes_patterns,
            patterns_key=patterns_key,
            budget=budget,
            warning=budget.warning() if self.serves_users else None,
        )

    def fixes_patterns(self, artifact: Artifact) -> bool:
        """Whether nothing that a call passes can move an entry of the results that `artifact` assembles."""
        return artifact.deciding is not None and not any(
            self.tensors[name] in artifact.deciding
            or (artifact.reads_sparse(self.tensors[name]) and name not in self.patterns)
            for name in self.names
        )

    def _inputs_of_bound(self, name: str, artifact: Artifact) -> dict[str, Storage]:
        """A bound operand is repacked and uploaded once for all the artifacts that want it alike."""
        key = packing_key(self.tensors[name], artifact), self.backend.device()
        if key not in self._bound_inputs:
            inputs = repacked(
                self.tensors[name], self.bound[name], artifact, partial(self._convert_once, name)
            )
            self._bound_inputs[key] = {n: map_arrays(s, self.backend.upload) for n, s in inputs.items()}
        return self._bound_inputs[key]

    def _inputs(
        self, operands: Mapping[str, Any], values: Values, artifact: Artifact, threads: int | None
    ) -> dict[str, Storage]:
        """The inputs that the operands of a call give. A Python integer must fit the types that it meets."""
        for name, value in {**values, **self.bound}.items():
            if self.tensors[name] in artifact.ranges:
                check_fit(name, value.storage.values.item(), artifact.ranges[self.tensors[name]])
        inputs: dict[str, Storage] = {}
        for name, value in values.items():
            convert = partial(self._convert, name, threads=threads)
            inputs |= in_place(self.tensors[name], operands[name], artifact) or repacked(
                self.tensors[name], value, artifact, convert, operands[name]
            )
        return inputs

    def _with_repacked(
        self, launch: Launch, operands: Mapping[str, Any], threads: int | None
    ) -> tuple[Launch, list[Array]]:
        """The launch and arrays of one call. The size of a repacked copy depends on the operand's data."""
        inputs = self._inputs(operands, self._values(operands), launch.artifact, threads)
        arrays = [array for storage in inputs.values() for array in arrays_of(storage)]
        return launch if launch.fits(inputs) else self.backend.launch(launch.spec, inputs), arrays

    def _deliver(
        self, results: dict[str, Storage], call: PreparedCall, request: Request, threads: int | None
    ) -> Any:
        outputs, pairs = (
            {output.tensor: output for output in call.launch.artifact.outputs},
            self._outs(request),
        )
        if request.outs:
            equal = partial(call.launch.are_equal, threads=threads)
            destination.fill([(out, results[tensor]) for tensor, out in pairs if out], self.backend, equal)
        copy = partial(call.launch.copy, threads=threads)
        returned = tuple(
            out.given if out else as_result(results[tensor], outputs[tensor], call.types, copy, self.backend)
            for tensor, out in pairs
        )
        return returned if self.family.returns_tuple else returned[0]

    def _retry(
        self,
        status: int,
        call: PreparedCall,
        operands: Mapping[str, Any],
        request: Request,
        threads: int | None,
    ) -> Attempt:
        """The operands and the request to try after `status`. If it is an error, that is raised."""
        spec, number = call.launch.spec, status - Status.UNSORTED
        if status == Status.NO_MEMORY:
            if spec.artifact.allocates:
                self.backend.release_memory()
            raise call.budget.no_room_in_kernel()
        if status == Status.INTERRUPTED:  # and the program's handler for that has raised nothing
            return operands, request
        if status == Status.TOO_MANY and not request.wide:
            return operands, replace(request, wide=True, variant=None)
        if number < 0:
            raise failures.fault(self.family, status, spec, {**self._values(operands), **self.bound})
        if number >= len(self.tensors):  # diagonals that were read in place; as a value, they are repacked
            return self._values(operands), request
        return self._with_unsorted(list(self.tensors)[number], call, operands, request, threads)

    def _with_unsorted(
        self,
        name: str,
        call: PreparedCall,
        operands: Mapping[str, Any],
        request: Request,
        threads: int | None,
    ) -> Attempt:
        """The operand `name` is next taken as it comes, if that can be; or else it is put in order."""
        described = dict(zip(self.tensors, call.variant.operands, strict=True))
        names = unsorted.suspects(name, described, has_sorted_one=request.variant is not None)
        values = {own: adapt(own, operands[own], self.backend) for own in names or [name]}
        anew = replace(request, variant=None) if request.variant else request
        for raw in unsorted.as_raw(values) if names else ():
            if (key := (name, *(value.are_counts for value in raw.values()))) not in call.streams:
                call.streams[key] = self._can_stream(raw, self._values(operands), call.launch.spec)
            if call.streams[key]:
                return {**operands, **raw}, anew
        held = values[name].storage
        if name in self.patterns:
            return {**operands, name: self.patterns[name](held.values)}, anew
        copy = self._convert(name, values[name], held.format, threads)
        is_alike = copy.storage.index_type == held.index_type
        return {**operands, name: copy}, replace(request, variant=call.variant) if is_alike else anew

    def _can_stream(self, raw: Values, values: Values, spec: LaunchSpec) -> bool:
        return unsorted.can_stream(self.family, raw, {**values, **self.bound}, spec)


_PLAIN = Request()


class _Copier(Dispatcher):
    """Runs the program `B = A`, which is what a conversion is."""

    serves_users = False

    def copy(self, name: str, value: Value, threads: int | None) -> Storage:
        try:
            copy: Storage = self.run({"A": value}, _PLAIN, threads)
        except OperandError:
            validate(name, value.storage)  # so that the message has the user's name for it
            raise
        return copy

    def _deliver(
        self, results: dict[str, Storage], call: PreparedCall, request: Request, threads: int | None
    ) -> Storage:
        (output,), copy = call.launch.artifact.outputs, partial(call.launch.copy, threads=threads)
        return as_asked(unshared(results[output.tensor], output, copy), output)

    def _can_stream(self, raw: Values, values: Values, spec: LaunchSpec) -> bool:
        return True


@lru_cache(maxsize=64)
def _copier(layout: Format, takes_nonzeros: bool) -> _Copier:
    at = f"[{','.join(f'i{dimension}' for dimension in range(layout.order))}]"
    program = f"B{at} = A{at} where A{at}" if takes_nonzeros else f"B{at} = A{at}"
    options = Options(formats=(("B", str(layout)),), keeps_false=True)
    return _Copier(Family(program, ("A",), options), {}, {}, {})
