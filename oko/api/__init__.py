"""Every operation, with its request and response types. Nothing here does I/O or loads the service."""

import pkgutil
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module

from oko.api.operation import AnyOperation, Namespace, Operation


class _OperationTable(Mapping[str, AnyOperation]):
    """Imports a declaration at its first use, so that a command loads only its own namespace."""

    def __init__(self) -> None:
        self._unloaded_modules = {module.name for module in pkgutil.iter_modules(__path__)}
        self._operations: dict[str, AnyOperation] = {}

    def __getitem__(self, name: str) -> AnyOperation:
        if name not in self._operations:
            self._load_modules(self._unloaded_modules & {name.partition(".")[0]})
        if name not in self._operations:
            self._load_modules(self._unloaded_modules)
        return self._operations[name]

    def __iter__(self) -> Iterator[str]:
        self._load_modules(self._unloaded_modules)
        return iter(self._operations)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _load_modules(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            import_module(f"{__name__}.{name}")
            self._unloaded_modules.remove(name)  # an import that fails is tried again
        attributes = (value for namespace in Namespace.__subclasses__() for value in vars(namespace).values())
        self._operations = {value.name: value for value in attributes if isinstance(value, Operation)}


OPERATIONS: Mapping[str, AnyOperation] = _OperationTable()
