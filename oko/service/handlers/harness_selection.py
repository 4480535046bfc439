"""Selects the harness and the program of a launch, from the configuration as it is now."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter

from attrs import evolve, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.core.errors import Refusal, UsageError
from oko.core.program_summary import COMMAND_HARNESS
from oko.core.terminals import LaunchRecord
from oko.harness import load_harnesses
from oko.harness.program import get_driver
from oko.io.registers import launches
from oko.io.storage.config import Config, load_config, reload_config
from oko.io.storage.harness_config import ResolvedHarness
from oko.io.system.home import Home
from oko.service.context import RequestContext

_DEMO_HARNESS = "demo"


@frozen
class HarnessSelector:
    _home: Home
    _config: Config  # as at the service's start
    _fleet: FleetState
    _store: RegisterStore

    def resolve_name(self, name: str) -> ResolvedHarness:
        """While `config.toml` is unreadable, only a built-in harness starts, with its earlier settings."""
        if (name := name.lower()) == COMMAND_HARNESS:
            return ResolvedHarness(name=name, base=name)
        is_built_in = name in load_harnesses()
        config = reload_config(self._home, self._config) if is_built_in else load_config(self._home)
        return config.resolve_harness(self._home, name)

    def resolve_request(
        self, name: str, args: Sequence[str], cwd: str
    ) -> tuple[ResolvedHarness, tuple[str, ...]]:
        """Also returns the arguments that follow the harness's command."""
        if (harness := self.resolve_name(name)).name != COMMAND_HARNESS:
            return harness, tuple(args)
        if not (args and args[0]):
            raise UsageError(
                f"--harness {COMMAND_HARNESS} takes its program after `--`, as in "
                f"`oko new --harness {COMMAND_HARNESS} -- python3`"
            )
        program = os.path.abspath(os.path.join(cwd, args[0])) if "/" in args[0] else args[0]
        return evolve(harness, command=(program,)), tuple(args[1:])

    def resolve_launch(self, launch: LaunchRecord) -> ResolvedHarness:
        """Returns its current declaration, or else the one that `launch` stored."""
        if (declaration := launch.declaration) is None:
            return self.resolve_name(launch.harness)
        if harness := self._find_current_declaration(launch):
            return harness
        if declaration.variables:
            raise Refusal(
                f"{launch.name} ran as the harness {declaration.name}, whose `env` set "
                f"{', '.join(declaration.variables)}, and Oko stores none of those values; restore "
                f"[harness.{declaration.name}] in {self._home.get_path('config.toml')}"
            )
        return ResolvedHarness(
            name=declaration.name,
            base=launch.harness,
            command=declaration.command,
            idle_after_seconds=declaration.idle_after_seconds,
        )

    def require_start_permission(self, context: RequestContext, launch: LaunchRecord) -> None:
        """A session may name only a declared command. As for any harness, it chooses the environment."""
        if context.caller.is_operator or not launch.is_plain_program:
            return
        if self._find_current_declaration(launch) is None:
            raise context.build_forbidden_error("start a command that config.toml does not declare")
        if launch.args:
            raise context.build_forbidden_error(f"pass arguments to the command of {launch.harness_name}")

    def find_program(self, harness: ResolvedHarness, env: Mapping[str, str]) -> list[str]:
        driver = get_driver(harness.base)
        program, *leading_args = harness.command or driver.command
        if not (path := shutil.which(program, path={**env, **harness.env}.get("PATH", os.defpath))):
            raise Refusal(f"{program} is not installed, or not on PATH; {driver.install_hint}")
        return [os.path.abspath(path), *leading_args]

    def list_installed_harnesses(self, env: Mapping[str, str]) -> list[str]:
        installed_names = []
        for harness in reload_config(self._home, self._config).resolve_harnesses(self._home).values():
            with suppress(Refusal):
                self.find_program(harness, env)
                installed_names.append(harness.name)
        return sorted(installed_names, key=lambda name: name == _DEMO_HARNESS)

    async def find_default_harness(self, installed_names: Sequence[str]) -> str | None:
        """Returns `defaultHarness`, else the last one used, else the only one that the user installed.

        A program that might run a task's text as a command is the default only by `defaultHarness`.
        """
        config = reload_config(self._home, self._config)
        if config.default_harness is not None:
            name = config.default_harness.lower()
            return name if name in config.resolve_harnesses(self._home) else None
        names = [
            name
            for name, harness in config.resolve_harnesses(self._home).items()
            if name in installed_names and (harness.accepts_messages or not harness.is_plain_program)
        ]
        recent_launches = (status.launch for status in self._fleet.terminals.values())
        last_launch = max(
            (launch for launch in recent_launches if launch.harness_name in names),
            key=attrgetter("started_at"),
            default=None,
        ) or await self._store.read(launches.find_last_launch)
        if last_launch and last_launch.harness_name in names:
            return last_launch.harness_name
        candidates = [name for name in names if name != _DEMO_HARNESS]
        return candidates[0] if len(candidates) == 1 else None

    def validate_default_harness(self) -> None:
        reload_config(self._home, self._config).validate_default_harness(self._home)

    def _find_current_declaration(self, launch: LaunchRecord) -> ResolvedHarness | None:
        if launch.harness_name == COMMAND_HARNESS:
            return None
        harness = load_config(self._home).resolve_harnesses(self._home).get(launch.harness_name)
        return harness if harness and harness.base == launch.harness else None
