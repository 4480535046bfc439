"""Rebuilds a command that a host suggests, so that it can act only on that host."""

import shlex
from functools import lru_cache
from itertools import groupby

from oko.core.delivery.records import NEW_DEFECT
from oko.core.hosts.addresses import qualify_identifier
from oko.core.shell import format_command

_MAX_COMMAND_CHARACTERS = 2000
_AGENT_COMMANDS = frozenset({"answer", "ask", "attach", "diff", "done", "merge", "restart", "rm"})
_SESSIONS_COMMANDS = frozenset(
    {"answer", "attach", "cancel", "delivery", "discard", "interrupt", "messages", "resume", "screen", "send"}
)
_IDENTIFIER_OPTIONS = frozenset({"--defect", "--message", "--text-of"})
_VALUE_OPTIONS = frozenset(
    {"--dialog", "--intervention", "--kind", "--last", "--option", "--since", "--text"}
)
_FLAGS = frozenset({"--now", "--resolve", "--submit"})
_ROUTING_OPTIONS = frozenset({"--host", "--socket"})  # `new` would apply them on this machine
_DECISIONS = frozenset({"allow", "deny"})


def rebuild_command(command: str, host: str) -> str | None:
    """Returns None unless `command` is one or more `oko` commands, joined by `&&`."""
    if not (command.isprintable() and len(command) <= _MAX_COMMAND_CHARACTERS):
        return None
    return _rebuild_printable_command(command, host)


@lru_cache(maxsize=1024)  # an agent's items repeat a few commands, and `shlex` is slow
def _rebuild_printable_command(command: str, host: str) -> str | None:
    try:
        words = shlex.split(command)
    except ValueError:
        return None
    commands = [list(group) for is_operator, group in groupby(words, "&&".__eq__) if not is_operator]
    if not commands or any(argv[0] != "oko" or len(argv) < 2 for argv in commands):
        return None
    if any(word.partition("=")[0] in _ROUTING_OPTIONS for word in words):
        return None
    return " && ".join(
        format_command(["oko", *(_qualify_arguments(argv[1:], host) or ["--host", host, *argv[1:]])])
        for argv in commands
    )


def redirect_quoted_commands(text: str, host: str) -> str:
    """A command that a host's message quotes would otherwise act on the local agent of the same name."""
    return text.replace("`oko ", f"`oko --host {host} ")


def _qualify_arguments(argv: list[str], host: str) -> list[str] | None:
    """Returns None for a command with no target, or with an argument whose meaning is not known here."""
    if argv[0] in _AGENT_COMMANDS:
        words = argv[:1]
    elif argv[0] == "sessions" and argv[1:] and argv[1] in _SESSIONS_COMMANDS:
        words = argv[:2]
    else:
        return None
    arguments, has_target = iter(argv[len(words) :]), False
    for index, argument in enumerate(arguments):
        if index == 0 and not argument.startswith("-"):
            words.append(qualify_identifier(argument, host))
            has_target = True
        elif argument in _FLAGS or (argument in _DECISIONS and "answer" in words):
            words.append(argument)
        elif (value := next(arguments, "-")).startswith("-"):
            return None
        elif argument in _VALUE_OPTIONS or (argument, value) == ("--defect", NEW_DEFECT):
            words += argument, value
        elif argument in _IDENTIFIER_OPTIONS:
            words += argument, qualify_identifier(value, host)
            has_target |= argument == "--message"
        else:
            return None
    return words if has_target else None
