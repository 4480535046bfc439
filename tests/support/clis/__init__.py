"""One module for each real agent CLI, with its `PROFILE`. Each is discovered automatically."""

import pkgutil
from importlib import import_module

_modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
PROFILES = {module.PROFILE.name: module.PROFILE for module in _modules if hasattr(module, "PROFILE")}
