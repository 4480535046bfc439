"""Makes a host's value safe to merge with this machine's. A field's name determines its treatment."""

from enum import Enum
from typing import Any, cast

import attrs
from msgspec import Struct, structs

from oko.core.attention.actions import MethodCall
from oko.core.callers import OPERATOR
from oko.core.hosts.addresses import qualify_identifier
from oko.core.hosts.commands import rebuild_command, redirect_quoted_commands
from oko.core.inbox.items import InboxItem
from oko.core.text import escape_control_characters

_IDENTIFIER_FIELDS = frozenset(
    {"id", "key", "session", "terminal", "name", "previous_name", "target", "target_name", "message"}
    | {"defect", "defects", "instructions", "work", "owner", "supervisor", "group"}
    | {"conflicts_with", "other_attempts", "held_up", "executors", "holders", "taken_by"}
)
_SENDER_FIELDS = frozenset({"sender", "sender_name", "recorded_by", "judged_by", "by"})
_COMMAND_FIELDS = frozenset({"command", "retry"})
_MESSAGE_FIELDS = frozenset({"action", "cause", "failed", "failure", "note", "warning"})
_SINGLE_LINE_FIELDS = frozenset({"evidence", "failure", "pull_request", "source", "summary", "title"})
# The ids and the commands in these are not Oko's.
_OPAQUE_FIELDS = frozenset({"calls", "dialog", "run", "verification"})
_VERBATIM_FIELD = "patch"  # `git apply` needs its exact bytes, and each viewer escapes it


def qualify_value[T](value: T, host: str) -> T:
    """Qualifies identifiers, rebuilds suggested commands, escapes control characters, and sets `host`."""
    return cast("T", _convert_value(value, host, ""))


def escape_value[T](value: T) -> T:
    """Only escapes the control characters of each string."""
    return cast("T", _convert_value(value, None, ""))


def _convert_value(value: Any, host: str | None, field: str) -> Any:
    if value is None or isinstance(value, Enum | int | float):
        return value
    if isinstance(value, str):
        return _convert_text(value, host, field) if host else escape_control_characters(value)
    host = None if field in _OPAQUE_FIELDS else host
    if isinstance(value, list | tuple):
        return type(value)(_convert_value(item, host, field) for item in value)
    if isinstance(value, dict):
        return {escape_value(key): escape_value(item) for key, item in value.items()}
    if isinstance(value, Struct):
        return structs.replace(value, **_convert_fields(value, value.__struct_fields__, host))
    if isinstance(value, MethodCall):
        return None  # a client would run it unseen
    record = attrs.evolve(value, **_convert_fields(value, tuple(attrs.fields_dict(type(value))), host))
    return _complete_item(record, value.command, host) if host and isinstance(record, InboxItem) else record


def _convert_fields(record: Any, names: tuple[str, ...], host: str | None) -> dict[str, Any]:
    label_fields = getattr(record, "LABEL_FIELDS", ())  # a class lists those that are no identifiers
    fields = {
        name: _convert_value(getattr(record, name), None if name in label_fields else host, name)
        for name in names
    }
    if "command" in fields and record.command is not None:
        fields["command"] = fields["command"] or ""
    return fields | {name: value for name, value in (("host", host), ("quiet", False)) if name in fields}


def _convert_text(text: str, host: str, field: str) -> str | None:
    if field in _IDENTIFIER_FIELDS or (field in _SENDER_FIELDS and text != OPERATOR):
        return text and qualify_identifier(text, host)
    if field in _COMMAND_FIELDS:
        return rebuild_command(text, host)
    if field == _VERBATIM_FIELD:
        return text
    text = escape_control_characters(text)
    text = " ".join(text.split()) if field in _SINGLE_LINE_FIELDS else text
    return redirect_quoted_commands(text, host) if field in _MESSAGE_FIELDS else text


def _complete_item(item: InboxItem, raw_command: str, host: str) -> InboxItem:
    """A dialog's `detail` is the request, which must read as the agent wrote it."""
    command = item.command or f"oko sessions screen {item.agent_key}"
    detail, suffix = item.detail, ""
    if item.sign and raw_command and detail.endswith(raw_command):  # a sign's action ends with it, unquoted
        detail, suffix = detail.removesuffix(raw_command), command
    detail = detail if item.dialog else redirect_quoted_commands(detail, host)
    return attrs.evolve(item, command=command, detail=detail + suffix)
