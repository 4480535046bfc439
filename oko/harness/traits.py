"""The interface to a harness's processes: their command lines, and the variables that they set and read.

Every launch and every caller is checked against all harnesses, installed or not. So a harness's subclass
imports nothing of its driver, and compiles no pattern at import.
"""

import os
import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import ClassVar

_INTERPRETER_NAME = r"node|bun|deno|python[\d.]*|ruby|perl"


class MarkerKind(Enum):
    """What the value of a marker variable identifies."""

    SESSION_ID = auto()
    PID = auto()  # of the CLI's process
    FLAG = auto()  # only the harness


class ProcessTraits:
    command: ClassVar[Sequence[str]]
    # The variable by which Oko attributes a caller to a session of this CLI. Each shell command inherits it.
    marker_variable: ClassVar[str | None] = None
    marker_kind: ClassVar[MarkerKind] = MarkerKind.SESSION_ID
    # The other variables that the CLI sets for its children. A CLI that inherits them runs as a subprocess.
    session_variables: ClassVar[frozenset[str]] = frozenset()
    # Variables that it sets for its shell tools. An agent started from such a shell must not inherit them.
    tool_variables: ClassVar[Mapping[str, str]] = {}
    # Variables with a provider's key, besides those that `oko.harness.provider_keys` lists.
    provider_variables: ClassVar[frozenset[str]] = frozenset()
    # The files that may name such a variable, as arguments of `resolve_directories`.
    provider_files: ClassVar[Sequence[tuple[str, str, str]]] = ()

    def is_program(self, argv: Sequence[str]) -> bool:
        """Whether `argv` is the CLI's command line, or that of an interpreter which runs it."""
        programs = [os.path.basename(argument).removesuffix(".exe") for argument in argv[:2]]
        if not programs:
            return False
        return programs[-1 if re.fullmatch(_INTERPRETER_NAME, programs[0]) else 0] == self.command[0]

    def is_shared_server(self, argv: Sequence[str]) -> bool:
        """Whether the CLI's process with `argv` runs several sessions."""
        return False

    def is_shared_daemon(self, argv: Sequence[str]) -> bool:
        """Whether the process and its descendants may serve other agents than the one that started it."""
        return False

    def get_session_from_env(self, env: Mapping[str, str]) -> str | None:
        """The session whose tool process has `env`, if the marker variable names it."""
        is_session_id = self.marker_kind is MarkerKind.SESSION_ID
        return env.get(self.marker_variable) if self.marker_variable and is_session_id else None

    def has_session_variables(self, env: Mapping[str, str]) -> bool:
        """Whether `env` may have been inherited from a session of this CLI."""
        return any(name in env for name in self._list_own_variables())

    def strip_session_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """A caller's `env` without the variables that a session of this CLI set."""
        if not self.has_session_variables(env):
            return dict(env)
        names = self._list_own_variables()
        return {
            name: value
            for name, value in env.items()
            if name not in names and self.tool_variables.get(name) != value
        }

    def _list_own_variables(self) -> frozenset[str]:
        return (
            self.session_variables | {self.marker_variable}
            if self.marker_variable
            else self.session_variables
        )
