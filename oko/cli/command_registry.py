"""Finds the command that `argv` names in the generated table, and imports only its handler's module."""

import os
lazy import json
lazy from collections.abc import Callable, Iterable
lazy from typing import Any

from oko.cli.parser import Args, Argument, Command, format_suggestion
from oko.core.errors import UsageError
lazy from oko.cli.dispatch import call_operation
lazy from oko.cli.help_pages import format_help_page
lazy from oko.cli.output import print_reply

type Handler = Callable[[Args], int | None]  # returns the exit code, or raises Refusal
type Renderer = Callable[[Any], Iterable[str]]

TABLE_PATH = os.path.join(os.path.dirname(__file__), "command_table.tsv")
_HELP_ARGUMENTS = ("--help", "-h", "help")

_handlers_by_command: dict[str, Handler] = {}
registrations: dict[str, dict[str, Any]] = {}  # the decorators' part of each command's table entry


def renders(
    *commands: str, call: Callable[..., Any] | None = None, **params: Any
) -> Callable[[Renderer], Renderer]:
    """Registers the renderer of `commands`, which call their operation and print its reply.

    `params` are added to the request. `call` replaces `call_operation`.
    """

    def register_renderer(renderer: Renderer) -> Renderer:
        def call_and_print(args: Args) -> None:
            print_reply(args, (call or call_operation)(args, **params), renderer)

        for words in commands:
            _handlers_by_command[words], registrations[words] = (
                call_and_print,
                {"module": renderer.__module__},
            )
        return renderer

    return register_renderer


def runs(words: str) -> Callable[[Handler], Handler]:
    """Registers the handler of a declared command that does more than call its operation and print."""

    def register_renderer(handler: Handler) -> Handler:
        _handlers_by_command[words], registrations[words] = handler, {"module": handler.__module__}
        return handler

    return register_renderer


def declare_local_command(
    words: str, *arguments: Argument, example: str, **options: str
) -> Callable[[Handler], Handler]:
    """Declares a command that no operation declares. The handler's docstring is its description."""

    def register_renderer(handler: Handler) -> Handler:
        runs(words)(handler)
        registrations[words].update(
            description=handler.__doc__, example=example, arguments=arguments, **options
        )
        return handler

    return register_renderer


def run_command(command: Command, args: Args) -> int:
    __import__(command.module)  # importlib is not yet loaded, and would cost a millisecond
    return _handlers_by_command[" ".join(command.words)](args) or 0


def find_command(argv: list[str]) -> Command | None:
    table = _read_table()
    for word_count in (3, 2, 1):
        if (words := " ".join(argv[:word_count])) in table and words.split() == argv[:word_count]:
            return Command(words, **json.loads(table[words]))
    return None


def list_commands() -> list[Command]:
    return [Command(words, **json.loads(entry)) for words, entry in _read_table().items()]


def format_group_help(argv: list[str]) -> str:
    """For an `argv` that names no command: returns its group's help, or raises UsageError."""
    if argv[:1] == ["help"]:
        if command := find_command(argv[1:]):
            return command.format_help().rstrip()
        argv = [*argv[1:], "help"]
    group: list[str] = []
    members = list_commands()
    for word in argv:
        matches = [member for member in members if member.words[: len(group) + 1] == [*group, word]]
        if not matches:
            break
        group, members = [*group, word], matches
    title, remaining_arguments = " ".join(["oko", *group]), argv[len(group) :]
    verbs = list(dict.fromkeys(member.words[len(group)] for member in members))
    if remaining_arguments and remaining_arguments[0] in _HELP_ARGUMENTS:
        return format_help_page(group, members)

    choices = f"{', '.join(verbs[:-1])} or {verbs[-1]}" if verbs[1:] else verbs[0]
    token = remaining_arguments[0] if remaining_arguments else "nothing"
    # The verb may be valid and lack only its group, as in `oko interrupt`.
    nested_titles = [member.title for member in members if token in member.words[len(group) + 1 :]]
    if nested_titles:
        hint = f"\nDid you mean {nested_titles[0]}?"
    else:
        hint = format_suggestion(token, verbs if remaining_arguments else ())
    raise UsageError(f"{title} takes {choices}; got {token}{hint}")


def _read_table() -> dict[str, str]:
    """Each line is a command's words, a tab, and its entry as JSON, so only the entry in use is parsed."""
    with open(TABLE_PATH, encoding="utf-8") as file:
        return dict(line.split("\t") for line in file)
