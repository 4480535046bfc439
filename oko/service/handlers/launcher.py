"""Launches an agent in a broker terminal, and waits for its first prompt."""

import os
import shlex
import shutil
import time
from collections.abc import Sequence
from operator import attrgetter
from pathlib import PurePath

from attrs import evolve, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.terminals.broker import Broker
from oko.actors.terminals.directory import TerminalDirectory
from oko.actors.terminals.terminal import Terminal
from oko.api.launch import LaunchOptions
from oko.api.ledger_scope import LedgerRequest
from oko.core.answers import format_answer_hint
from oko.core.errors import Forbidden, Refusal, UsageError
from oko.core.os_text import OsText
from oko.core.terminals import (
    AgentState,
    ExitReason,
    LaunchRecord,
    TerminalStatus,
    describe_exit,
    generate_terminal_id,
    validate_background,
)
from oko.core.work import done_tool
from oko.core.work.workspace import Workspace
from oko.harness import strip_session_variables
from oko.harness.channel import MAX_SOCKET_PATH_BYTES, SOCKET_NAME
from oko.harness.driver import Binding, LaunchRequest, ToolServer
from oko.harness.program import get_driver
from oko.harness.provider_keys import is_provider_variable
from oko.io.model.settings import read_key_variable
from oko.io.storage.config import find_message_refusal
from oko.io.storage.harness_config import ResolvedHarness
from oko.io.system import ssh_agent
from oko.io.system.environment import (
    DATABASE_URL_VARIABLE,
    build_agent_variables,
    strip_oko_variables,
    strip_repository_variables,
)
from oko.io.system.files import replace_file
from oko.io.system.home import Home
from oko.io.system.own_program import build_module_command
from oko.io.system.paths import resolve_path
from oko.io.system.processes import read_program_version
from oko.io.system.timeouts import Timeouts
from oko.io.terminal.report_log import create_report_log
from oko.service.context import RequestContext
from oko.service.handlers.harness_selection import HarnessSelector
from oko.service.handlers.ledger_scope import LedgerResolver

# These describe the caller's terminal, and not the agent's.
_TERMINAL_VARIABLES = frozenset(
    {"COLUMNS", "LINES", "TMUX", "TMUX_PANE", "STY", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "OLDPWD"}
)


class ExitedAtStartError(Refusal):
    def __init__(self, launch: LaunchRecord, screen: str) -> None:
        super().__init__(
            f"{launch.harness_name} ended as it started: {describe_exit(launch)}. It showed:\n{screen}"
        )
        self.launch = launch


def get_caller_environment(request: LaunchOptions) -> dict[str, str]:
    env = os.environ if request.env is None else request.env
    return strip_oko_variables({str(key): value for key, value in env.items()})


@frozen
class Launcher:
    _home: Home
    selector: HarnessSelector
    _fleet: FleetState
    _store: RegisterStore
    _terminals: TerminalDirectory
    _broker: Ref[Broker]
    _ledger_resolver: LedgerResolver

    def build_launch_record(
        self, context: RequestContext, harness: ResolvedHarness, name: str, cwd: str, request: LaunchOptions
    ) -> LaunchRecord:
        env = get_caller_environment(request)
        settings, prompt = get_driver(harness.base).split_prompt(request.args)
        if harness.is_plain_program and request.model:
            raise UsageError(
                f"Oko cannot know how {harness.name} takes a model; pass its own flag after `--`"
            )
        if prompt and not context.caller.is_operator:
            raise Forbidden(
                f"a session may not pass {prompt[0]!r:.60} as an argument, where it would count as the "
                f"operator's words; send it with --text{context.caller.format_marker_hint()}"
            )
        database = (request.env or {}).get(OsText(DATABASE_URL_VARIABLE), "").strip()
        self._ledger_resolver.check_database(LedgerRequest(database=OsText(database)))
        if context.caller.is_operator:
            ssh_agent.record_socket(self._home, env.get(ssh_agent.SSH_SOCKET_VARIABLE))
        launch = LaunchRecord(
            id=generate_terminal_id(),
            name=name,
            harness=harness.base,
            declaration=harness.build_declaration(),
            cwd=resolve_path(cwd),
            model=request.model,
            args=tuple(settings),
            background=self._select_background(request),
            root_env={"HOME": self._home.user_home}
            | {key: env[key] for key in ("HOME", *harness.root_variables) if env.get(key)}
            | harness.root_env,
            started_by=context.caller.name,
            started_by_terminal=context.caller.terminal,
            started_at=time.time(),
        )
        self.selector.require_start_permission(context, launch)
        return launch

    def _select_background(self, request: LaunchOptions) -> str | None:
        """A caller with no terminal, such as a supervisor, gets the colour of the latest launch."""
        if request.background is not None:
            validate_background(request.background)
            return request.background
        records = (status.launch for status in self._fleet.terminals.values())
        latest_launch = max(records, key=attrgetter("started_at"), default=None)
        return latest_launch.background if latest_launch else None

    async def launch_agent(
        self, launch: LaunchRecord, request: LaunchOptions, resume_binding: Binding | None = None
    ) -> TerminalStatus:
        """Returns once the agent accepts input. Otherwise raises a Refusal that includes its screen."""
        harness = self.selector.resolve_launch(launch)
        self.require_directory(launch)
        launch = evolve(launch, declaration=harness.build_declaration())
        program = self.selector.find_program(harness, get_caller_environment(request))
        await self._store.read(lambda db: None)  # an agent that could not be recorded is not started

        use_tool = get_driver(harness.base).accepts_tool_server and launch.workspace in self._fleet.workspaces
        status = await self._spawn_agent(
            launch, harness, request, resume_binding, program, harness.channel, use_tool
        )
        has_text = request.text is not None or request.text_of is not None
        if not (request.wait or has_text):
            return status
        try:
            return await self.wait_for_prompt(status.launch)
        except ExitedAtStartError as error:
            # A wrapper's argument or a managed policy may conflict with the channel or the tool server.
            exited_launch = error.launch
            if launch.is_plain_program and exited_launch.exit_status == 0 and not has_text:
                return self._fleet.terminals[launch.id]  # a short command has succeeded
            has_failed = exited_launch.ending is ExitReason.EXITED and exited_launch.exit_status
            if not (has_failed and (exited_launch.has_channel or use_tool) and not exited_launch.was_bound):
                raise
        retry = evolve(launch, id=generate_terminal_id(), name=exited_launch.name, started_at=time.time())
        status = await self._spawn_agent(
            retry, harness, request, resume_binding, program, use_channel=False, use_tool=False
        )
        return await self.wait_for_prompt(status.launch)

    def require_directory(self, launch: LaunchRecord) -> None:
        if not os.path.isdir(launch.cwd):
            raise Refusal(f"{launch.cwd} is not a directory, so {launch.harness_name} cannot start in it")

    def require_permitted_text(self, launch: LaunchRecord, context: RequestContext) -> None:
        """Refuses, before anything is started, a first text that the terminal would refuse."""
        if not context.caller.is_operator and (reason := find_message_refusal(self._home, launch)):
            raise Refusal(reason)

    async def wait_for_prompt(self, launch: LaunchRecord) -> TerminalStatus:
        terminal, name = self._terminals.actors[launch.id], launch.name
        status = await terminal.ask(Terminal.wait_until_ready, Timeouts.agent_start)
        if status.state in (AgentState.IDLE, AgentState.WORKING) and status.has_prompted:
            return status
        screen = await terminal.ask(Terminal.get_screen_text)
        if not status.is_running:
            raise ExitedAtStartError(status.launch, screen)
        reason = f"was not ready within {Timeouts.agent_start:g} s"
        hint = f"`oko sessions attach {name}` or `oko sessions keys {name} KEY...`"
        if status.dialog:
            reason = "stopped at a start-up dialog"
            hint = format_answer_hint(name, status.dialog) if status.dialog.is_answerable else hint
        raise Refusal(
            f"{name} {reason}, and is left running in terminal {launch.id}; no text was typed. Answer it "
            f"with {hint}, or end it with "
            f"`oko sessions end {name}`. "
            f"Its version is {await read_program_version(launch)}, and it shows:\n{screen}"
        )

    async def _spawn_agent(
        self,
        launch: LaunchRecord,
        harness: ResolvedHarness,
        request: LaunchOptions,
        resume_binding: Binding | None,
        program: list[str],
        use_channel: bool,
        use_tool: bool,
    ) -> TerminalStatus:
        env = _build_agent_environment(self._home, request, launch, harness)
        args = launch.args if launch.is_plain_program else request.args or launch.args
        if workspace := self._fleet.workspaces.get(launch.workspace or ""):
            env = strip_repository_variables(env) | workspace.variables
        await self._withhold_model_key(env, [*program, *args])
        env |= {name: value for name, value in harness.env.items() if name not in harness.root_variables}
        terminal_directory = self._home.ensure_directory("terminals", launch.id)
        socket_path = os.path.join(terminal_directory, SOCKET_NAME)
        use_channel = use_channel and len(os.fsencode(socket_path)) <= MAX_SOCKET_PATH_BYTES
        try:
            if launch.is_plain_program:
                create_report_log(terminal_directory)
            if workspace or launch.is_plain_program:
                env["PATH"] = f"{env.get('PATH', os.defpath)}{os.pathsep}{_write_shim(self._home, launch)}"
            plan = get_driver(harness.base).build_launch_plan(
                LaunchRequest(
                    cwd=launch.cwd,
                    terminal_directory=terminal_directory,
                    env=env,
                    program=program,
                    socket=socket_path if use_channel else None,
                    model=launch.model,
                    args=args,
                    resume=resume_binding,
                    tool_server=_build_done_server(self._home, launch) if use_tool else None,
                    source_directory=_find_source_directory(workspace, launch.cwd) if workspace else None,
                )
            )
            for name, content in plan.files.items():
                *parent_names, file_name = name.split("/")
                directory = self._home.ensure_directory("terminals", launch.id, *parent_names)
                replace_file(os.path.join(directory, file_name), content.encode(), is_durable=False)
            argv = [*plan.launcher, *program, *plan.args]
            launch = evolve(launch, program=tuple(program), has_channel=plan.has_channel)
            launch = await self._broker.ask(
                Broker.launch_agent,
                launch,
                argv,
                await ssh_agent.link_agent_socket(self._home, {**env, **plan.env}),
                request.size,
                request.umask,
            )
        except (Refusal, OSError) as error:
            shutil.rmtree(terminal_directory, ignore_errors=True)
            if isinstance(error, Refusal):
                raise
            raise Refusal(f"{terminal_directory} cannot be written: {error}") from None
        return self._fleet.terminals[launch.id]

    async def _withhold_model_key(self, env: dict[str, str], argv: Sequence[str]) -> None:
        """Moves the key of Oko's model from `env` to the keeper, unless a harness uses that variable."""
        name = read_key_variable(self._home)
        if name and name in env and not is_provider_variable(name, env, argv):
            await self._broker.ask(Broker.add_settings, {name: env.pop(name)})


def _write_shim(home: Home, launch: LaunchRecord) -> str:
    """Returns a directory with an `oko` command, for an agent whose PATH may have none."""
    directory = home.ensure_directory("terminals", launch.id, "bin")
    script = f'#!/bin/sh\nexec {shlex.join(build_module_command("oko"))} "$@"\n'
    replace_file(os.path.join(directory, "oko"), os.fsencode(script), is_durable=False, mode=0o700)
    return directory


def _build_done_server(home: Home, launch: LaunchRecord) -> ToolServer:
    """Codex passes a server only a few of the agent's variables."""
    return ToolServer(
        name=done_tool.SERVER_NAME,
        tool=done_tool.TOOL_NAME,
        command=build_module_command("oko.mcp.done_server"),
        env={"HOME": home.user_home} | build_agent_variables(home, launch.id),
    )


def _find_source_directory(workspace: Workspace, cwd: str) -> str | None:
    if not (workspace.worktree and (directory := PurePath(cwd)).is_relative_to(workspace.path)):
        return None
    return str(workspace.repository / directory.relative_to(workspace.path))


def _build_agent_environment(
    home: Home, request: LaunchOptions, launch: LaunchRecord, harness: ResolvedHarness
) -> dict[str, str]:
    env = strip_session_variables(get_caller_environment(request))
    excluded_variables = _TERMINAL_VARIABLES | harness.root_variables
    inherited_variables = {key: value for key, value in env.items() if key not in excluded_variables}
    return (
        inherited_variables
        | dict(launch.root_env)
        | {"TERM": "xterm-256color", "PWD": launch.cwd}
        | build_agent_variables(home, launch.id)
    )
