"""Rebuilds the signs of an executor on a host, so that each action runs here and acts only on that host."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from oko.core.attention.actions import SignAction
from oko.core.attention.declaration import AttentionDeclaration
from oko.core.attention.ranking import Sign
from oko.core.delivery.records import NEW_DEFECT
from oko.core.entries import parse_timestamp_or_none
from oko.core.hosts.addresses import qualify_identifier
from oko.core.text import escape_control_characters, truncate_to_line
from oko.core.times import format_time

_MAX_EVIDENCE_CHARACTERS, _MAX_VALUE_CHARACTERS = 1500, 300
_MAX_TIMESTAMP = 2.0**33
_RECORD_ID_PATTERN = re.compile(r"(?<![\w@])([DIM][0-9]+)\b(?:@([\w-]+))?")
# By method: its subcommand, and the parameter that names its target.
_SUBCOMMANDS = {
    **{
        f"sessions.{verb}": (f"sessions {verb}", "id")
        for verb in ("answer", "discard", "interrupt", "messages", "resume", "send")
    },
    "defects.show": ("defects show", "id"),
    "waits.interrupt": ("waits interrupt", "wait"),
    "work.budget": ("work budget", "id"),
    "work.diff": ("diff", "id"),
    "work.done": ("done", "id"),
    "work.merge": ("merge", "ids"),
    "work.remove": ("rm", "ids"),
}


def format_untrusted_line(text: str, width: int = _MAX_VALUE_CHARACTERS) -> str:
    return escape_control_characters(truncate_to_line(text, width))


def localize_record_ids(
    text: str, host: str, machine_name: str, item_aliases: Mapping[str, str] = frozendict()
) -> str:
    """`D1` becomes `D1@HOST` or its alias. `D1@MACHINE_NAME`, which is this machine's, becomes `D1`."""

    def localize_id(match: re.Match[str]) -> str:
        if match[2]:
            return match[1] if match[2] == machine_name else match[0]
        return item_aliases.get(qualified_id := f"{match[1]}@{host}", qualified_id)

    return _RECORD_ID_PATTERN.sub(localize_id, text)


def is_valid_timestamp(timestamp: float | None) -> bool:
    return timestamp is not None and 0 < timestamp < _MAX_TIMESTAMP


def rebuild_signs(
    signs: Iterable[Sign],
    label: str,
    host: str,
    machine_name: str,
    declaration: AttentionDeclaration,
    item_aliases: Mapping[str, str] = frozendict(),
) -> tuple[Sign, ...]:
    """Only the evidence is the host's wording. A sign that `declaration` lacks is dropped."""
    signs_by_name, rebuilt_signs = {sign.sign: sign for sign in signs}, []
    for declared_sign in declaration.signs:
        if not (sign := signs_by_name.get(declared_sign.sign)):
            continue
        description = sign.action.removesuffix(f": {sign.command}")
        try:
            action = _rebuild_action(sign, label, host, machine_name, item_aliases)
        except ValueError, LookupError:
            description, action = "", SignAction("sessions screen", {"id": label})
        if description not in (*declared_sign.actions.values(), *declaration.actions.values()):
            description = "Run"
        evidence = format_untrusted_line(sign.evidence, _MAX_EVIDENCE_CHARACTERS)
        snoozed_until = parse_timestamp_or_none(sign.snoozed_until)
        rebuilt_signs.append(
            Sign(
                sign.sign,
                localize_record_ids(evidence, host, machine_name, item_aliases),
                f"{description}: {action.command}",
                action.command,
                action.call,
                format_untrusted_line(sign.occasion, 16),
                format_time(snoozed_until) if snoozed_until and is_valid_timestamp(snoozed_until) else None,
            )
        )
    return tuple(rebuilt_signs)


def _rebuild_action(
    sign: Sign, label: str, host: str, machine_name: str, item_aliases: Mapping[str, str]
) -> SignAction:
    """Raises ValueError or LookupError for a call that no sign makes."""
    if sign.call is None:
        return SignAction("sessions attach", {"id": label})
    subcommand, target_parameter = _SUBCOMMANDS[sign.call.method]
    params = _unwrap_lists(sign.call.params)
    target = qualify_identifier(str(params.pop(target_parameter)), host)
    arguments: dict[str, str | int] = {target_parameter: item_aliases.get(target, target)}
    flags: dict[str, str | int] = {}
    for name, value in params.items():
        match name, value:
            case ("decision", "allow" | "deny") | ("budget", int()):
                arguments[name] = value
            case ("submit" | "resolve", True) | ("last", int()) | ("intervention", "redirect"):
                flags[name] = value
            case "defect", str() if value == NEW_DEFECT or _RECORD_ID_PATTERN.fullmatch(value):
                flags[name] = localize_record_ids(
                    format_untrusted_line(value), host, machine_name, item_aliases
                )
            case "textOf", str():
                flags["text-of"] = qualify_identifier(value, host)
            case "text" | "dialog" | "kinds", str() if not value.lstrip().startswith("-"):
                flags["kind" if name == "kinds" else name] = format_untrusted_line(value)
            case _:
                raise ValueError(f"no sign's action has the parameter {name}")
    return SignAction(subcommand, arguments, flags)


def _unwrap_lists(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value[0] if isinstance(value, list) else value for name, value in params.items()}
