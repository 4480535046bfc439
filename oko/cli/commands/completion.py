"""Print a shell's completion script."""

import argparse
lazy from typing import Any

lazy import shtab

from oko.cli import command_registry
from oko.cli.command_registry import declare_local_command
from oko.cli.output import print_json
from oko.cli.parser import Args, Command, build_argument

_NAME_OPTIONS = ("--executors-of", "--harness", "--owner", "--session", "--supervisor")
_NAME_POSITIONALS = ("name", "names", "session")
_ID_POSITIONALS = ("id", "ids")  # an agent's only in `_AGENT_GROUPS`; elsewhere a record's
_AGENT_GROUPS = ("sessions", "answer", "ask")
_ENDED_AGENT_COMMANDS = ("resume", "messages", "screen", "deliveries")
_WORKTREE_COMMANDS = ("done", "diff", "merge", "rm", "pr", "exec", "work")
_FUNCTIONS_BY_FLAG = {
    "": "_oko_running_names",
    " --all": "_oko_all_names",
    " --worktrees": "_oko_work_names",
    " --harnesses": "_oko_harness_names",
}


@declare_local_command(
    "completion",
    build_argument("shell", "bash, zsh or fish", choices=("bash", "zsh", "fish")),
    example="oko completion bash",
)
def print_completion_script(args: Args) -> None:
    """Print the script that completes Oko's commands, flags and agents' names.

    For bash, add this to ~/.bashrc: eval "$(oko completion bash)"
    For zsh, add this to ~/.zshrc, after compinit: eval "$(oko completion zsh)"
    For fish: oko completion fish > ~/.config/fish/completions/oko.fish
    """
    script = shtab.complete(_build_full_parser(), args.shell)
    if args.shell == "zsh":  # shtab's spec for a repeated positional matches only its first value
        script = script.replace('"(*)::', '"*:')
    print_json({"shell": args.shell, "script": script}) if args.json else print(script)


def _build_full_parser() -> argparse.ArgumentParser:
    parsers: dict[tuple[str, ...], argparse.ArgumentParser] = {(): argparse.ArgumentParser(prog="oko")}
    subparsers = {}
    for subcommand in command_registry.list_commands():
        for depth, word in enumerate(subcommand.words):
            parent_path, path = tuple(subcommand.words[:depth]), tuple(subcommand.words[: depth + 1])
            if parent_path not in subparsers:
                subparsers[parent_path] = parsers[parent_path].add_subparsers()
            if path not in parsers:
                parsers[path] = subparsers[parent_path].add_parser(
                    word, help=subcommand.summary if list(path) == subcommand.words else word
                )
        for name, action in subcommand.add_arguments(parsers[tuple(subcommand.words)]).items():
            if _takes_agent_name(subcommand, name):
                action.complete = _build_name_completer(_select_names_flag(subcommand, name))  # type: ignore[attr-defined]
    return parsers[()]


def _takes_agent_name(command: Command, argument: str) -> bool:
    if argument in _ID_POSITIONALS:
        return command.words[0] in _AGENT_GROUPS
    if command.words[0] == "model":  # its --harness takes only two built-in ones
        return False
    return argument in (*_NAME_OPTIONS, *_NAME_POSITIONALS)


def _select_names_flag(command: Command, argument: str) -> str:
    """Returns the flag of `oko sessions names`, with a leading space."""
    if argument == "--harness":
        return " --harnesses"
    if "session" in argument or command.words[-1] in _ENDED_AGENT_COMMANDS:
        return " --all"
    return " --worktrees" if command.words[0] in _WORKTREE_COMMANDS else ""


def _build_name_completer(flag: str) -> dict[str, Any]:
    """For shtab: the function that each shell calls, and its definition. Each passes the current word."""
    function = _FUNCTIONS_BY_FLAG[flag]
    command = f"command oko sessions names{flag} --"
    return {
        "bash": function,
        "zsh": function,
        "fish": f"({function})",
        "preamble": {
            "bash": f'{function}() {{ {command} "$1" 2>/dev/null; }}',
            "zsh": f'{function}() {{ compadd -- ${{(f)"$({command} "$PREFIX" 2>/dev/null)"}}; }}',
            "fish": f"function {function}; {command} (commandline -ct | string replace -r -- '^-.*=' '') "
            "2>/dev/null; end",
        },
    }
