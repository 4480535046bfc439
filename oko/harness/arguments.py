"""The user's arguments to a CLI, which are passed through except for the few that Oko must set."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise

from attrs import frozen

from oko.core.errors import Refusal


@frozen
class ArgumentSyntax:
    """Enough of a CLI's flags to distinguish a prompt from a flag's value. Any other flag takes one value."""

    switches: str = ""  # flags that take no value
    list_flags: str = ""  # flags that take every argument up to the next flag
    attachments: str = ""  # list flags that belong to the prompt
    session_commands: str = ""  # subcommands that are followed by a session
    resume_options: str = ""  # flags whose value is the session to resume; Oko passes the first
    resume_switches: str = ""  # flags with which the CLI selects the session to resume

    def split_prompt(self, args: Sequence[str]) -> tuple[list[str], list[str]]:
        """Splits `args` into settings and the arguments that the CLI would send as a first message."""
        flags = _slice_before_separator(args)
        settings, prompt = list[str](), list(args[len(flags) + 1 :])
        target, remaining_values = settings, 0.0
        for argument in flags:
            if argument.startswith("-"):
                target = prompt if argument.partition("=")[0] in self.attachments.split() else settings
                if argument in f"{self.list_flags} {self.attachments}".split():
                    remaining_values = math.inf
                else:
                    remaining_values = "=" not in argument and argument not in self.switches.split()
            elif remaining_values > 0:
                remaining_values -= 1
            elif argument in self.session_commands.split() and not prompt:
                target, remaining_values = [], 1
            else:
                target = prompt
            target.append(argument)
        return settings, prompt

    def find_resumed_session(self, args: Sequence[str]) -> str | None:
        flags = _slice_before_separator(args)
        if not set(flags).isdisjoint(self.resume_switches.split()):
            return ""
        for argument, next_argument in pairwise([*flags, ""]):
            flag, separator, value = argument.partition("=")
            if flag in self.resume_options.split():
                return value if separator else "" if next_argument.startswith("-") else next_argument
        return None

    def set_resumed_session(
        self, args: Sequence[str], session: str, switches: Sequence[str] = (), options: Sequence[str] = ()
    ) -> list[str]:
        """Also removes `switches` and `options`, which conflict with a resume."""
        switches = [*self.resume_switches.split(), *switches]
        options = [*self.resume_options.split(), *options]
        return [options[0], session, *remove_flags(args, switches=switches, options=options)]


def reject_flags(args: Sequence[str], flags: Collection[str], consequence_text: str) -> None:
    for argument in _slice_before_separator(args):
        if (flag := argument.partition("=")[0]) in flags:
            raise Refusal(f"with {flag}, {consequence_text}; start it without {flag}")


def remove_flags(
    args: Sequence[str], *, switches: Collection[str] = (), options: Collection[str] = ()
) -> list[str]:
    """Returns `args` without `switches`, and without `options` and their values."""
    remaining_arguments: list[str] = []
    flags = _slice_before_separator(args)
    for previous_argument, argument in pairwise(["", *flags]):
        is_value = previous_argument in options and not argument.startswith("-")
        if not (is_value or argument in switches or argument.partition("=")[0] in options):
            remaining_arguments.append(argument)
    return [*remaining_arguments, *args[len(flags) :]]


def set_model_flag(args: Sequence[str], model: str | None, *aliases: str) -> list[str]:
    return ["--model", model, *remove_flags(args, options=("--model", *aliases))] if model else list(args)


def _slice_before_separator(args: Sequence[str]) -> Sequence[str]:
    return args[: args.index("--")] if "--" in args else args
