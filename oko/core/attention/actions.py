"""The remedy for a sign, from which both the shell command and the API call are built."""

from collections.abc import Mapping
from typing import Any

from attrs import Factory, frozen

from oko.core.shell import quote_argument, quote_identifier

_PARAMETERS_BY_FLAG = {"kind": "kinds", "text-of": "textOf"}  # only where the two names differ
_REPEATABLE_FLAGS = frozenset({"kind"})  # their parameters are lists
_INTERACTIVE_COMMANDS = frozenset({"sessions attach"})
_METHODS_BY_COMMAND = {
    "restart": "sessions.restart",
    "diff": "work.diff",
    "done": "work.done",
    "merge": "work.merge",
    "rm": "work.remove",
}


@frozen
class MethodCall:
    method: str
    params: Mapping[str, Any]


@frozen
class SignAction:
    subcommand: str  # such as "sessions answer"
    arguments: Mapping[str, str | int]  # keyed by the method's parameter names; `ids` is a list of one
    flags: Mapping[str, str | int] = Factory(dict)  # True for a flag without a value

    @property
    def command(self) -> str:
        argv = ["oko", *self.subcommand.split()]
        argv += (quote_identifier(str(value)) for value in self.arguments.values())
        for name, value in self.flags.items():
            argv += [f"--{name}"] if value is True else [f"--{name}", quote_argument(str(value))]
        return " ".join(argv)

    @property
    def call(self) -> MethodCall | None:
        if self.subcommand in _INTERACTIVE_COMMANDS:
            return None
        flags = {
            _PARAMETERS_BY_FLAG.get(name, name): [value] if name in _REPEATABLE_FLAGS else value
            for name, value in self.flags.items()
        }
        arguments = {name: [value] if name == "ids" else value for name, value in self.arguments.items()}
        method = _METHODS_BY_COMMAND.get(self.subcommand) or self.subcommand.replace(" ", ".")
        return MethodCall(method, {**arguments, **flags})
