"""What a pickled kernel holds: text, options and entries, in plain types. It holds no machine code.

Pickles name `restore_kernel`, so its place and the meaning of each version are fixed.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from sparsec import definitions
from sparsec.errors import OperandError
from sparsec.formats.parser import parse_format
from sparsec.formats.storage import Entries, pack, unpack
from sparsec.ir.variant import Operand
from sparsec.runtime.operands import Value, adapt, converted, prepared
from sparsec.runtime.options import compile_options
from sparsec.runtime.pattern import Pattern
from sparsec.runtime.tensor import dense_view
from sparsec.runtime.validation import check_range
from sparsec.runtime.variants import Description, Family

VERSION = 1
Recipe = dict[str, Any]

_DEFINITIONS = {
    kind.__name__: kind for kind in (definitions.Function, definitions.Monoid, definitions.Intrinsic)
}
_EXAMPLE_FIELDS = ("dtype", "index_type", "checked", "heritable", "counts", "localities")


@dataclass(frozen=True, slots=True)
class Parts:
    """What a `Kernel` is made of."""

    family: Family
    examples: Mapping[str, Description]
    bound: Mapping[str, Value]
    defaults: Mapping[str, Any]
    patterns: Mapping[str, Pattern]


def recipe_of(parts: Parts) -> Recipe:
    family, options = parts.family, parts.family.options
    return {
        "program": family.text,
        "passed": family.passed,
        "options": {
            "formats": dict(options.formats),
            "dtype": options.dtype,
            "dtypes": dict(options.dtypes),
            "schedule": options.schedule,
            "outputs": options.outputs,
            "target": options.target,
        },
        "definitions": [
            (type(definition).__name__, asdict(definition)) for definition in options.definitions
        ],
        "defaults": dict(parts.defaults),
        "examples": {
            name: {"format": str(example.operand.format), "shape": example.shape}
            | {field: getattr(example.operand, field) for field in _EXAMPLE_FIELDS}
            for name, example in parts.examples.items()
        },
        "bound": {name: _stored(value) for name, value in parts.bound.items()},
        "patterns": {
            name: {"operand": _stored(pattern._blank()), "slots": pattern._slots, "shape": pattern._shape}
            for name, pattern in parts.patterns.items()
        },
    }


def _stored(value: Value) -> Recipe:
    held = value.storage
    entries = None if held.format.is_dense else unpack(held)
    return {
        "format": str(held.format),
        "shape": held.shape,
        "coordinates": entries and [along.astype(held.index_type) for along in entries.coordinates],
        "values": entries.values if entries else dense_view(held),
        "dtype": value.dtype,
        "index_type": held.index_type,
        "heritable": value.heritable,
        "is_matrix": value.is_matrix,
    }


def _restored(name: str, stored: Recipe) -> Value:
    shape, coordinates = stored["shape"], stored["coordinates"]
    layout = parse_format(stored["format"], len(shape), name)
    if coordinates is None:
        storage = converted(name, adapt(name, stored["values"]), layout).storage
    else:
        for dimension, size in enumerate(shape):
            check_range(f"the pickled {name}", f"coords[{dimension}]", coordinates[dimension], size)
        storage = pack(Entries(shape, coordinates, stored["values"]), layout, stored["index_type"])
    return Value(storage, stored["dtype"], stored["heritable"], stored["is_matrix"])


def restore_kernel(version: int, recipe: Recipe) -> Any:
    from sparsec.runtime.kernel import Kernel  # which pickles through this module

    if version != VERSION:
        raise OperandError(
            f"this Kernel was pickled in version {version} of the layout; upgrade sparsec to read it"
        )
    defined = [_DEFINITIONS[kind](**fields) for kind, fields in recipe["definitions"]]
    family = Family(
        recipe["program"], recipe["passed"], compile_options(recipe["options"] | {"definitions": defined})
    )
    examples = {}
    for name, example in recipe["examples"].items():
        tensor = family.program.inputs[name]
        layout = parse_format(example["format"], family.program.orders[tensor], name)
        fields = {field: example[field] for field in _EXAMPLE_FIELDS if field in example}
        examples[name] = Description(Operand(tensor, format=layout, **fields), example["shape"])
    bound = {name: prepared(_restored(name, stored)) for name, stored in recipe["bound"].items()}
    patterns = {
        name: Pattern._of(_restored(name, stored["operand"]), stored["slots"], stored["shape"])
        for name, stored in recipe["patterns"].items()
    }
    return Kernel(family, examples, bound, recipe["defaults"], patterns)
