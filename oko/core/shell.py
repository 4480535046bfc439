"""Quoting for commands that Oko prints, which the user may paste into sh, bash, zsh or fish."""

import shlex
from collections.abc import Iterable


def quote_argument(argument: str) -> str:
    quoted_argument = shlex.quote(argument)
    if quoted_argument.startswith(("=", "%")):  # unquoted, zsh expands `=ls` and fish expands `%self`
        return f"'{quoted_argument}'"
    # Inside single quotes fish still treats a backslash as an escape. Outside them, all four shells do.
    return quoted_argument.replace("\\", r"'\\'")


def escape_leading_dash(identifier: str) -> str:
    """Prefixes a space, which Oko strips from an ID, so that `identifier` is not parsed as an option.

    `--` cannot do that: `sessions resume` passes what follows it to the agent's CLI.
    """
    return f" {identifier}" if identifier.startswith("-") else identifier


def quote_identifier(identifier: str) -> str:
    """Quotes a session id, which may be any file name."""
    return quote_argument(escape_leading_dash(identifier))


def format_command(arguments: Iterable[str]) -> str:
    return " ".join(map(quote_argument, arguments))
