"""The steps, one family in each module. Each is a pure function, which refuses what its own rule forbids."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
