"""Argument parsing.

argparse only formats help and completions: importing it and building a parser is 1/7 of a command's time.
"""

from types import SimpleNamespace
lazy import argparse
lazy import textwrap
lazy from collections.abc import Callable, Iterable, Sequence
lazy from difflib import get_close_matches
lazy from typing import Any

from oko.core.errors import UsageError
lazy from oko.core.durations import parse_duration
lazy from oko.core.times import format_time
lazy from oko.io.system.dates import parse_date

type Argument = tuple[str, dict[str, Any]]

HELP_WIDTH = 80


class Args(SimpleNamespace):
    """Each argument is also an attribute: `--dry-run` is `dry_run`."""

    json: bool
    socket: str | None
    method: str  # the command's operation
    requires_service: bool  # that operation never runs in-process
    params: dict[str, Any]  # the request parameters that the arguments set
    option_order: list[str]  # the name of each option that was given, such as `--text`, with repetitions
    passthrough: list[str]  # the arguments after `--`


def build_argument(name: str, help: str, **options: Any) -> Argument:
    """As for argparse, but `type` is a key of `_ARGUMENT_CONVERTERS`, and `choices` are case-insensitive.

    `missing` replaces `name` in the "requires" error. `parameter` is the request key that it sets.
    """
    return name, {"help": help, **options}


def build_flag(name: str, help: str) -> Argument:
    return build_argument(name, help, action="store_true")


def parse_positive_int(token: str) -> int:
    if not (token.isascii() and token.isdigit() and 0 < int(token) < 1 << 62):
        raise UsageError(f"takes a whole number above 0; got {token}")
    return int(token)


def parse_seconds(token: str, unit_seconds: int = 1) -> float:
    """A duration such as 90, 5m or 1h30m, in units of `unit_seconds`."""
    try:
        return parse_duration(token, unit_seconds)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _parse_dollars(token: str) -> float:
    if not 0 <= (dollars := float(token.removeprefix("$"))) < float("inf"):
        raise UsageError(f"takes US dollars, such as 5 or 0.50; got {token}")
    return dollars


def normalize_date(token: str, *, utc_midnight: bool = False) -> str:
    """Converts to RFC 3339 here, because the service may run in another time zone."""
    try:
        return format_time(parse_date(token, utc_midnight=utc_midnight))
    except ValueError as error:
        raise UsageError(str(error)) from None


def _parse_ordinal_or_last(token: str) -> int | None:
    try:
        return None if token.lower() == "last" else parse_positive_int(token)
    except UsageError:
        raise UsageError(f"takes a whole number above 0, or last; got {token}") from None


_ARGUMENT_CONVERTERS: dict[str, Callable[[str], object]] = {
    "str": str,
    "lowercase": str.lower,
    "int": int,
    "positive_int": parse_positive_int,
    "positive_ints": lambda token: [parse_positive_int(part.strip()) for part in token.split(",")],
    "ordinal_or_last": _parse_ordinal_or_last,
    "seconds": parse_seconds,
    "hours": lambda token: parse_seconds(token, 3600),
    "dollars": _parse_dollars,
    "date": normalize_date,
    "utc_date": lambda token: normalize_date(token, utc_midnight=True),
}
_COMMON_ARGUMENTS = (
    build_flag("--json", "print the reply as JSON"),
    build_argument("--socket", "use only the service at this socket", metavar="PATH"),
)


class Command:
    """An entry of the command table. With `passthrough_metavar`, it accepts any arguments after `--`."""

    def __init__(
        self,
        words: str,
        *,
        module: str,
        description: str,
        example: str,
        arguments: Sequence[Argument],
        method: str | None = None,
        requires_service: bool = False,
        passthrough_metavar: str | None = None,
        extra_argument_message: str | None = None,
    ) -> None:
        self.words = words.split()
        self.title = f"oko {words}"
        self.module = module
        self.description = description.rstrip()
        self.summary = description.partition("\n")[0]
        self.example = example
        self.arguments = (*arguments, *_COMMON_ARGUMENTS)
        self.method = method
        self.requires_service = requires_service
        self.passthrough_metavar = passthrough_metavar
        self.extra_argument_message = (
            extra_argument_message or f"{self.title} was also given {{word}}, which it would not read"
        )

    def add_arguments(self, parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
        return {
            name: parser.add_argument(
                name, **{key: spec[key] for key in spec.keys() - {"missing", "parameter", "type"}}
            )
            for name, spec in self.arguments
        }

    def format_help(self) -> str:
        parser = argparse.ArgumentParser(
            prog=self.title,
            description="\n".join(map(wrap_help_text, self.description.split("\n"))),
            epilog=f"example:\n{_wrap_example(self.example)}",
            add_help=False,
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, 2, 26, HELP_WIDTH),
        )
        self.add_arguments(parser)
        if self.passthrough_metavar:
            usage = parser.format_usage().removeprefix("usage: ").rstrip()
            parser.usage = f"{usage}\n{' ' * len(f'usage: {self.title}')} [-- {self.passthrough_metavar}]"
        return parser.format_help()

    def parse_args(self, words: Sequence[str]) -> Args | None:
        """Returns None if help is requested."""
        option_order: list[str] = []
        raw_values, positionals, passthrough = self._split_arguments(words, option_order)
        if "--help" in raw_values:
            return None
        if not self.passthrough_metavar:
            positionals, passthrough = positionals + passthrough, []
        values, params = {}, {}
        for name, spec in self.arguments:
            if not name.startswith("-"):
                value_count = len(positionals) if spec.get("nargs") in ("*", "+") else 1
                if spec.get("nargs") == "?" and len(positionals) <= self._count_required_after(name):
                    value_count = 0
                raw_values[name], positionals = positionals[:value_count], positionals[value_count:]
            value = self._resolve_value(name, spec, raw_values.get(name, []))
            values[name.lstrip("-").replace("-", "_")] = value
            if "parameter" in spec and value is not None and value is not False:
                params[spec["parameter"]] = value
        if positionals:
            raise UsageError(self.extra_argument_message.replace("{word}", positionals[0]))
        for name, spec in self.arguments:
            if is_required(name, spec) and not raw_values.get(name):
                raise UsageError(f"{self.title} requires {spec.get('missing', _format_argument(name, spec))}")
        return Args(
            **values,
            method=self.method,
            requires_service=self.requires_service,
            params=params,
            option_order=option_order,
            passthrough=passthrough,
        )

    def _count_required_after(self, positional: str) -> int:
        specs = {name: spec for name, spec in self.arguments if not name.startswith("-")}
        remaining_names = list(specs)[list(specs).index(positional) + 1 :]
        return sum(is_required(name, specs[name]) for name in remaining_names)

    def _split_arguments(
        self, argv: Sequence[str], option_order: list[str]
    ) -> tuple[dict[str, list[str]], list[str], list[str]]:
        """Returns option values (which may begin with a dash), positionals, and the arguments after `--`."""
        option_specs = {name: spec for name, spec in self.arguments if name.startswith("-")}
        options: dict[str, list[str]] = {}
        positionals: list[str] = []
        remaining_arguments = iter(argv)
        for token in remaining_arguments:
            name, separator, value = token.partition("=")
            if token == "--":
                break
            if token in ("--help", "-h"):
                return {"--help": []}, [], []
            if not token.startswith("-") or token == "-":
                positionals.append(token)
                continue
            if name not in option_specs:
                raise UsageError(
                    f"{self.title} does not take {name}; it takes {', '.join(option_specs)}"
                    f"{format_suggestion(name, option_specs)}"
                )
            if (action := option_specs[name].get("action")) == "store_true":
                if separator:
                    raise UsageError(f"{self.title} takes {name} with no value; got {token}")
            elif not separator and (
                (value := next(remaining_arguments, "--")) == "--" or value in option_specs
            ):
                raise UsageError(f"{self.title} requires {_format_argument(name, option_specs[name])}")
            elif action != "append" and name in options:
                raise UsageError(f"{self.title} takes {name} once; it was given twice")
            options.setdefault(name, []).append(value)
            option_order.append(name)
        return options, positionals, list(remaining_arguments)

    def _resolve_value(self, name: str, spec: dict[str, Any], tokens: list[str]) -> object:
        try:
            values = [_convert_value(token, spec) for token in tokens]
        except UsageError as error:
            label = name if name.startswith("-") else spec.get("metavar", name)
            raise UsageError(f"{self.title}: argument {label}: {error}") from None
        if spec.get("action") == "store_true":
            return bool(values)
        if spec.get("nargs") in ("*", "+"):
            return values
        if not values:
            return spec.get("default")
        return values if spec.get("action") == "append" else values[0]


def wrap_help_text(text: str, prefix: str = "") -> str:
    """`prefix` begins the first line, and the other lines are indented by its length."""
    return textwrap.fill(
        text, HELP_WIDTH, initial_indent=prefix, subsequent_indent=" " * len(prefix), break_on_hyphens=False
    )


def _wrap_example(example: str) -> str:
    """Breaks only before an option, with a line continuation, so a shell still reads one command."""
    lines = [" "]
    for part in example.replace(" --", "\n--").split("\n"):
        if len(f"{lines[-1]} {part} \\") > HELP_WIDTH:
            lines.append("   ")
        lines[-1] += f" {part}"
    return " \\\n".join(lines)


def is_required(name: str, spec: dict[str, Any]) -> bool:
    return bool(spec.get("required")) if name.startswith("-") else spec.get("nargs") in (None, "+")


def _convert_value(token: str, spec: dict[str, Any]) -> object:
    converter = _ARGUMENT_CONVERTERS[spec.get("type", "lowercase" if "choices" in spec else "str")]
    try:
        value = converter(token)
    except ValueError:
        raise UsageError(f"takes a {'whole ' * (converter is int)}number; got {token}") from None
    if (choices := spec.get("choices")) and value not in choices:
        raise UsageError(f"invalid choice: {token!r} (choose from {', '.join(choices)})")
    return value


def _format_argument(name: str, spec: dict[str, Any]) -> str:
    return f"{name} <{spec.get('metavar', name[2:]).lower()}>" if name.startswith("-") else f"<{name}>"


def format_suggestion(token: str, choices: Iterable[str]) -> str:
    """Returns an extra line for a refusal if one of `choices` is a close match."""
    return "".join(f"\nDid you mean {match}?" for match in get_close_matches(token.lower()[:80], choices, 1))
