"""A demo agent: a real terminal program with a real transcript, and a script in place of the model.

It answers each message immediately, unless lines of the message, `--does` or `--script` give it steps:

    run: COMMAND    a shell call        ask: COMMAND    the same, after a permission dialog
    say: WORDS      the final answer    fail: CAUSE     a provider failure        die: STATUS    an exit
    edit: PATH TEXT    replaces the file's content with TEXT, after a permission dialog with the diff
    plan: TEXT         a plan to approve
    question: Colour? | Red | Blue ;; Toppings? + Ham + Egg ;; Name?
                       questions in one dialog: `|` precedes exclusive options, `+` combinable ones

In TEXT, `\\n` is a line break. The transcript records each answer as the call's result: `Denied`, `Approved`,
or a line such as `Toppings? Ham, Egg` for each question. A denial ends the turn, and its reason follows as a
message. A dialog that is taller than the terminal is truncated.
"""

from types import SimpleNamespace
lazy import argparse


def parse_options(argv: list[str], list_options: tuple[str, ...]) -> SimpleNamespace:
    """Handles the usual forms itself, because argparse is slow to load. Any other form falls back to it."""
    values: dict[str, str | None] = {"model": "demo"} | dict.fromkeys(
        ("session", "transcript", "binding", "script")
    )
    list_values: dict[str, list[str]] = {name: [] for name in ("does", *list_options)}
    arguments = iter(argv)
    for argument in arguments:
        if argument == "--forever":
            continue
        flag, separator, value = argument.partition("=")
        name, value = flag.removeprefix("--"), value if separator else next(arguments, "-")
        if name == flag or name not in values | list_values or value.startswith("-"):
            return _parse_with_argparse(argv, list_options)
        if name in list_values:
            list_values[name].append(value)
        else:
            values[name] = value
    return SimpleNamespace(forever="--forever" in argv, **values, **list_values)


def _parse_with_argparse(argv: list[str], list_options: tuple[str, ...]) -> SimpleNamespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--does", action="append", default=[], help="a step to execute for every message")
    parser.add_argument("--script", help="a file with a paragraph of steps for each message, in order")
    parser.add_argument("--forever", action="store_true", help="repeat the steps indefinitely")
    parser.add_argument("--version", action="version", version="demo 1")
    parser.add_argument("--model", default="demo")
    parser.add_argument("--session", help="the id of the session to resume")
    parser.add_argument("--transcript", help="the path of that session's transcript")
    parser.add_argument("--binding", help="the file to which the session id and transcript path are written")
    for name in list_options:
        parser.add_argument(f"--{name}", action="append", default=[])
    return parser.parse_args(argv, SimpleNamespace())
