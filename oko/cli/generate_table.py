"""Writes `command_table.tsv` (`make generate`), or with `--check` fails if it is stale (`make lint`).

The table exists because the declarations in `oko.api` import attrs, which is too slow for the thin CLI.
"""

import json
import pkgutil
import sys
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from types import NoneType
from typing import Any, Union, get_args, get_origin, get_type_hints

from attrs import NOTHING, fields_dict

from oko.api import OPERATIONS
from oko.api.command_line import Argument
from oko.api.operation import Requires
from oko.cli import commands
from oko.cli.command_registry import TABLE_PATH, registrations
from oko.core.durations import Hours, Seconds
from oko.io.storage.codec import to_camel_case

_CONVERTER_NAMES = {int: "positive_int", Seconds: "seconds", Hours: "hours"}


def build_table() -> dict[str, dict[str, Any]]:
    """The commands are ordered by module, and then by declaration."""
    declarations: dict[str, dict[str, Any]] = {
        command.words: {
            "method": operation.name,
            "requires_service": operation.requires is Requires.SERVICE,
            "description": command.description,
            "example": command.example,
            "arguments": [
                (argument.name, _derive_options(argument, operation.request_type))
                for argument in command.arguments
            ],
            **command.options,
        }
        for operation in sorted(OPERATIONS.values(), key=lambda operation: operation.group)
        for command in operation.commands
    }
    for module in pkgutil.walk_packages(commands.__path__, f"{commands.__name__}."):
        import_module(module.name)
    expected_words = {words for words, entry in registrations.items() if "arguments" not in entry}
    if unpaired_words := sorted(declarations.keys() ^ expected_words):
        raise ValueError(f"commands need both `add_command` and `@renders` or `@runs`: {unpaired_words}")
    table = {
        words: registrations[words] | declarations.get(words, {}) for words in declarations | registrations
    }
    return dict(sorted(table.items(), key=lambda item: item[1]["module"]))


def _derive_options(argument: Argument, request_type: type) -> dict[str, Any]:
    options: dict[str, Any] = {"help": argument.help}
    if argument.field is None:
        return options | argument.options
    if (field := fields_dict(request_type).get(argument.field)) is None:
        raise ValueError(f"argument {argument.name}: {request_type.__name__} has no field {argument.field}")
    value_type = get_type_hints(request_type)[field.name]
    if get_origin(value_type) is Union:
        (value_type,) = set(get_args(value_type)) - {NoneType}
    if is_repeated := get_origin(value_type) is tuple:
        value_type = get_args(value_type)[0]
    overrides = dict(argument.options)
    is_required = overrides.pop("required", field.default is NOTHING)

    if argument.name.startswith("-"):
        if is_repeated:
            options["action"] = "append"
        if is_required:
            options["required"] = True
    elif is_repeated:
        options["nargs"] = "+" if is_required else "*"
    elif not is_required:
        options["nargs"] = "?"

    if value_type is bool:
        if field.default is not False:  # an absent flag is not sent
            raise ValueError(f"argument {argument.name}: field {field.name} must default to False")
        options["action"] = "store_true"
    elif isinstance(value_type, type) and issubclass(value_type, StrEnum):
        options["choices"] = list(value_type)
    elif value_type in _CONVERTER_NAMES:
        options["type"] = _CONVERTER_NAMES[value_type]
    return options | overrides | {"parameter": to_camel_case(field.name)}


if __name__ == "__main__":
    path = Path(TABLE_PATH)
    text = "".join(f"{words}\t{json.dumps(entry)}\n" for words, entry in build_table().items())
    if "--check" not in sys.argv:
        path.write_text(text, encoding="utf-8")
    elif path.read_text(encoding="utf-8") != text:
        sys.exit(f"{path.name} is stale; run `make generate`")
