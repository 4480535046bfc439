"""Writes commands.md from the parser: `make docs`."""

import inspect
from itertools import groupby
from pathlib import Path

from oko.cli import command_registry

PAGE = Path(__file__).with_name("commands.md")
COMMON_FLAGS = ("--json", "--socket")
INTRODUCTION = """\
# Commands

<!-- Written from the parser by `make docs`. -->

Every command takes `--help`, `--json` (print the answer as JSON) and `--socket PATH` (ask the service at
that socket, and no other). It exits 0 on success, 1 on a refusal or failure, and 2 on a usage error; causes
go to stderr. A bare `oko` shows where things stand.
"""


def format_argument(name, options):
    choices = "\\|".join(map(str, options.get("choices", ())))
    value = choices or options.get("metavar") or name.lstrip("-").upper()
    ellipsis = "..." * (options.get("nargs") in ("+", "*") or options.get("action") == "append")
    if not name.startswith("-"):
        return value + ellipsis
    return name if options.get("action") == "store_true" else f"{name} {value}{ellipsis}"


def is_required(name, options):
    return options.get("required") if name.startswith("-") else options.get("nargs") in (None, "+")


def escape_markdown(text):
    return text.replace("<", "\\<").replace("|", "\\|").replace("%%", "%")


def render_section(command):
    yield f"### {command.title}\n\n{escape_markdown(inspect.getdoc(command.handler))}\n"
    yield f"```sh\n{command.example}\n```\n"
    rows = [
        f"| `{format_argument(name, options)}`{' (required)' * bool(is_required(name, options))} "
        f"| {escape_markdown(options['help'])} |"
        for name, options in command.arguments
        if name not in COMMON_FLAGS
    ]
    if command.passthrough_metavar:
        rows.append(f"| `-- {command.passthrough_metavar}` | passed on as given |")
    if rows:
        yield "\n".join(["| Takes | |", "|---|---|", *rows, ""])


def render_page():
    groups = {
        word: list(members)
        for word, members in groupby(command_registry.list_commands(), lambda command: command.words[0])
    }
    parts = [INTRODUCTION, " · ".join(f"[{word}](#{word})" for word in groups) + "\n"]
    for word, members in groups.items():
        parts += [f"## {word}\n", *(part for command in members for part in render_section(command))]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
