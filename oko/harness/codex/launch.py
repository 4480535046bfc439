"""Codex's command line: with a private app-server if that preserves the meaning of the user's arguments."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence

from oko.harness import arguments
from oko.harness.codex import launcher
from oko.harness.codex.trust import list_inherited_trust_paths, needs_trust_prompt
from oko.harness.driver import LaunchPlan, LaunchRequest, ToolServer

SESSION_COMMANDS = ("resume", "fork")
ARGUMENT_SYNTAX = arguments.ArgumentSyntax(
    switches="""--all --approve-for-me --dangerously-bypass-approvals-and-sandbox --full-auto --last --oss
        --dangerously-bypass-hook-trust --no-alt-screen --no-daemon --search --strict-config --worktree
        --yolo""",
    attachments="-i --image",
    session_commands=" ".join(SESSION_COMMANDS),
)

# The process keeps all of its past sessions open, and only the title identifies the displayed one.
_TITLE_SETTING = '--config=tui.terminal_title=["activity","thread-title","thread-id"]'

# The flags that mean the same with --remote. Any other, such as --profile or --add-dir, rules it out.
_CLIENT_FLAGS = frozenset({"-m", "--model", "-C", "--cd", "--search", "--no-alt-screen"})
_SERVER_FLAGS = frozenset({"-c", "--config", "--enable", "--disable", "--strict-config"})
_PERMISSION_FLAGS = frozenset(
    {"-s", "--sandbox", "-a", "--ask-for-approval", "--dangerously-bypass-approvals-and-sandbox", "--yolo"}
)
_ROOTS_KEY = re.compile(r"sandbox_workspace_write(\.writable_roots)?")
_PERMISSION_KEY = re.compile(r"sandbox|approval|permission|profile")


def build_launch_plan(request: LaunchRequest) -> LaunchPlan:
    consequence_text = "Codex runs no session in this terminal"
    arguments.reject_flags(request.args, ("--remote", "--cloud"), consequence_text)
    arguments.reject_flags(request.args[:1], ("exec", "e", "review", "app-server"), consequence_text)
    args = arguments.remove_flags(request.args, switches=("--no-daemon",))
    args = arguments.set_model_flag(args, request.model, "-m")
    if request.resume:
        switches = ("--last", "--all", "--worktree")
        args = arguments.remove_flags(args, switches=switches, options=SESSION_COMMANDS)
        args = ["resume", request.resume.session, *args]
    if server := request.tool_server:
        args = [_format_setting(f"mcp_servers.{server.name}", _build_server_config(server)), *args]
    source_directory = request.source_directory
    paths = list_inherited_trust_paths(request.cwd, source_directory, request.env) if source_directory else ()
    if trusted_projects := {str(path): {"trust_level": "trusted"} for path in paths}:
        args = [_format_setting("projects", trusted_projects), *args]  # a key would be split at a path's dots

    # Without --no-daemon a shared daemon runs the turn, and nothing binds this process to its session.
    plain_args = ["--no-daemon", _TITLE_SETTING, *args]
    flags = list(_parse_flags([*request.program[1:], *args]))
    continues_session = any(argument in SESSION_COMMANDS for argument in args)
    if not request.socket or not _supports_remote(flags, continues_session):
        return LaunchPlan(plain_args)

    address = f"unix://{request.socket}"
    server_args = [*flag for flag in _parse_flags(args) if flag[0] in _SERVER_FLAGS]
    server_argv = [*request.program, *server_args, "app-server", "--listen", address]
    fallback_argv = [*request.program, *plain_args]
    has_directory = any(flag[0] in ("-C", "--cd") for flag in flags)
    if not (has_directory or trusted_projects) and needs_trust_prompt(request.cwd, request.env):
        args = ["--cd", request.cwd, *args]
    script_argv = [sys.executable, "-I", "-S", launcher.__file__, request.socket]
    return LaunchPlan(
        ["--remote", address, _TITLE_SETTING, *args],
        launcher=[*script_argv, str(len(server_argv)), str(len(fallback_argv)), *server_argv, *fallback_argv],
        has_channel=True,
    )


def _build_server_config(server: ToolServer) -> dict[str, object]:
    program, *args = server.command
    return {
        "command": program,
        "args": args,
        "env": server.env,
        "required": True,  # so that the first turn waits for it
        "tools": {server.tool: {"approval_mode": "approve"}},
        "omit_tools_from": ["deferred"],  # so that the model does not have to search for the tool
    }


def _format_setting(key: str, value: object) -> str:
    return f"--config={key}={_format_toml(value)}"


def _format_toml(value: object) -> str:
    """Except for a table, TOML's inline syntax is JSON's, with DEL escaped and no surrogate pairs."""
    if isinstance(value, Mapping):
        return (
            "{" + ",".join(f"{_format_toml(key)}={_format_toml(item)}" for key, item in value.items()) + "}"
        )
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _parse_flags(args: Sequence[str]) -> Iterator[list[str]]:
    """Each flag, followed by its value if it has one."""
    settings = iter(ARGUMENT_SYNTAX.split_prompt(args)[0])
    for argument in settings:
        if argument in ARGUMENT_SYNTAX.switches.split():
            yield [argument]
        else:
            yield argument.split("=", 1) if "=" in argument else [argument, next(settings, "")]


def _supports_remote(flags: Sequence[Sequence[str]], continues_session: bool) -> bool:
    """A session that is resumed or forked with --remote takes no permission overrides."""
    for name, *value in flags:
        key = "".join(value).partition("=")[0] if name in ("-c", "--config") else ""
        if name not in _CLIENT_FLAGS | _SERVER_FLAGS | _PERMISSION_FLAGS or _ROOTS_KEY.fullmatch(key):
            return False
        if continues_session and (name in _PERMISSION_FLAGS or _PERMISSION_KEY.search(key)):
            return False
    return True
