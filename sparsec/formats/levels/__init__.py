"""The kinds of level. Each module here defines one, and is found by its name."""

import importlib
import pkgutil

from sparsec.formats.levels.base import Level


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name != "base")


def kind(name: str) -> type[Level]:
    """The level `name`, which is the class `Name` of the module `name`."""
    found: type[Level] = getattr(importlib.import_module(f"{__name__}.{name}"), name.capitalize())
    return found
