"""The kinds of level, one in each module. Defining a subclass of `Level` is all that adds one."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
