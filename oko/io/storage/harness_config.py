"""The `[harness.NAME]` tables of `config.toml`: their validation, and what each name stands for."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePath

from attrs import Factory, evolve, field, frozen

from oko.core.durations import Seconds
from oko.core.program_summary import COMMAND_HARNESS, DEFAULT_IDLE_AFTER_SECONDS
from oko.core.terminals import LaunchDeclaration
from oko.harness import get_harness, load_harnesses

_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9_.-]{0,31}")
_MIN_IDLE_AFTER_SECONDS, _MAX_IDLE_AFTER_SECONDS = 0.1, 3600.0


@frozen(kw_only=True)
class HarnessConfig:
    command: tuple[str, ...] = ()  # runs in place of the harness's own program
    roots: tuple[str, ...] = ()  # additional transcript directories
    channel: bool = True  # false: Oko only types to it
    extends: str | None = None
    env: Mapping[str, str] = field(default=Factory(dict), repr=False)
    accepts_messages: bool = False  # of a plain program: it treats no text as a command
    idle_after: Seconds | None = None  # of a plain program: the silence after which it counts as idle


@frozen(kw_only=True)
class ResolvedHarness:
    """A name that `--harness` takes, with what it inherits."""

    name: str
    base: str  # a built-in harness, or `COMMAND_HARNESS`
    command: tuple[str, ...] = ()  # empty for the base's own
    env: Mapping[str, str] = field(default=Factory(dict), repr=False)
    roots: tuple[str, ...] = ()  # its own, and not those of the harness that it extends
    channel: bool = True
    accepts_messages: bool = False
    idle_after_seconds: float = DEFAULT_IDLE_AFTER_SECONDS

    @property
    def is_plain_program(self) -> bool:
        return self.base == COMMAND_HARNESS

    @property
    def is_declared(self) -> bool:
        return self.name != self.base

    @property
    def root_variables(self) -> frozenset[str]:
        return frozenset() if self.is_plain_program else get_harness(self.base).transcripts.root_variables

    @property
    def root_env(self) -> dict[str, str]:
        return {name: value for name, value in self.env.items() if name in self.root_variables}

    def build_declaration(self) -> LaunchDeclaration | None:
        """What a launch stores. It has no value of `env`, which may be a secret."""
        if not (self.is_declared or self.is_plain_program):
            return None
        variables = tuple(sorted(self.env.keys() - self.root_variables))
        return LaunchDeclaration(self.name, self.command, variables, self.idle_after_seconds)

    def list_own_roots(self, user_home: str) -> list[str]:
        """The transcript directories that tell a declared harness's sessions from those of its base."""
        if self.is_plain_program or not self.is_declared:
            return []
        list_roots, default_env = get_harness(self.base).transcripts.list_roots, {"HOME": user_home}
        roots = [*list_roots(default_env | self.root_env), *self.roots]
        return [root for root in dict.fromkeys(roots) if root not in list_roots(default_env)]

    def build_account_env(self, env: Mapping[str, str]) -> dict[str, str]:
        """Returns `env` with the variables that locate this harness's settings. `env` must have HOME.

        For a wrapper that sets such a variable itself, its value is derived from `roots`.
        """
        if not (own_roots := self.list_own_roots(env["HOME"])):
            return {**env, **self.env}
        base_env = {name: value for name, value in env.items() if name not in self.root_variables}
        candidates = (
            {variable: str(directory)}
            for variable in sorted(self.root_variables)
            for directory in PurePath(own_roots[0]).parents
        )
        list_roots = get_harness(self.base).transcripts.list_roots
        matches = (override for override in candidates if list_roots(base_env | override)[0] == own_roots[0])
        return base_env | (self.root_env or next(matches, {})) | dict(self.env)


def resolve_harnesses(tables: Mapping[str, HarnessConfig], user_home: str) -> dict[str, ResolvedHarness]:
    """Returns the built-in harnesses, then the declared ones. Raises ValueError for a wrong declaration."""

    def expand_home(value: str) -> str:
        return os.path.join(user_home, value[2:]) if value.startswith("~/") else value

    def resolve_harness(name: str, dependents: tuple[str, ...]) -> ResolvedHarness:
        table = tables.get(name, HarnessConfig())
        if name in dependents:
            raise ValueError(f"`extends` forms the cycle {' -> '.join((*dependents, name))}")
        parent_name = (table.extends or "").lower()
        if table.extends is None:
            parent = ResolvedHarness(name=name, base=name if name in load_harnesses() else COMMAND_HARNESS)
        elif parent_name in tables or parent_name in load_harnesses():
            parent = resolve_harness(parent_name, (*dependents, name))
        else:
            names = ", ".join(other for other in dict.fromkeys([*load_harnesses(), *tables]) if other != name)
            raise ValueError(f"[harness.{name}] extends {table.extends!r:.60}, which is none of {names}")
        _validate_keys(name, table, is_plain_program=parent.is_plain_program)
        return evolve(
            parent,
            name=name,
            command=(*map(expand_home, table.command[:1]), *table.command[1:]) or parent.command,
            env={**parent.env, **{variable: expand_home(value) for variable, value in table.env.items()}},
            roots=tuple(os.path.normpath(os.path.join(user_home, expand_home(root))) for root in table.roots),
            channel=parent.channel and table.channel,
            accepts_messages=table.accepts_messages,
            idle_after_seconds=table.idle_after or parent.idle_after_seconds,
        )

    for name, table in tables.items():
        _validate_table(name, table)
    return {name: resolve_harness(name, ()) for name in (*load_harnesses(), *tables)}


def _validate_table(name: str, table: HarnessConfig) -> None:
    heading = f"[harness.{name:.60}]"
    if any("\0" in value for value in (*table.command, *table.roots, *table.env, *table.env.values())):
        raise ValueError(f"`command`, `roots` or `env` of {heading} contains a NUL character")
    if name in load_harnesses():
        if table.extends is not None or table.env:
            raise ValueError(
                f"{heading} is built in, so it takes neither `extends` nor `env`; declare another name, "
                f'such as [harness.my-{name}] with extends = "{(table.extends or name):.60}"'
            )
        return
    if name == COMMAND_HARNESS:
        raise ValueError(f"{heading} is reserved for `--harness {name} -- PROGRAM`; declare another name")
    if not _NAME_PATTERN.fullmatch(name):
        raise ValueError(f"the name of {heading} must be 1 to 32 letters, digits, '_', '.' and '-'")
    if not table.command and table.extends is None:
        raise ValueError(
            f"the harness is one of {', '.join(load_harnesses())}; got {heading}, which declares no other: "
            "its `command` is missing or empty, and it has no `extends`"
        )
    program = table.command[0] if table.command else name
    if not program.strip() or ("/" in program and not program.startswith(("/", "~/"))):
        raise ValueError(
            f"`command` of {heading} must start with a program's name or absolute path; got {program!r:.60}"
        )
    for variable in table.env:
        if not variable or "=" in variable or variable == "HOME" or variable.startswith("OKO_"):
            raise ValueError(
                f"`env` of {heading} cannot set {variable!r:.60}: a name is not empty and has no '=', "
                "and an agent's `oko` commands need HOME and the OKO_ variables unchanged"
            )


def _validate_keys(name: str, table: HarnessConfig, *, is_plain_program: bool) -> None:
    if is_plain_program and (table.roots or not table.channel):
        raise ValueError(
            f"[harness.{name}] is a plain program, which has no `roots` and no `channel`; "
            "for a wrapper of a built-in harness, add `extends`"
        )
    if not is_plain_program and (table.accepts_messages or table.idle_after is not None):
        raise ValueError(
            f"`acceptsMessages` and `idleAfter` are for a plain program, unlike [harness.{name}]"
        )
    if (
        table.idle_after is not None
        and not _MIN_IDLE_AFTER_SECONDS <= table.idle_after <= _MAX_IDLE_AFTER_SECONDS
    ):
        raise ValueError(f"`idleAfter` of [harness.{name}] is from 0.1 s to 1 h; got {table.idle_after:g} s")
