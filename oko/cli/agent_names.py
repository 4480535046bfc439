"""Shows agents by name in the output for people. JSON keeps the session ids."""

from contextlib import closing
lazy from collections.abc import Mapping
lazy from typing import Any

from oko.cli.dispatch import call_operation, try_connect_service
from oko.cli.parser import Args

# The keys of a reply whose values are session ids, or lists of them.
_SESSION_KEYS = frozenset(
    {"session", "target", "sender", "owner", "holders", "supervisor", "executors", "candidates"}
    | {"by", "recordedBy", "judgedBy"}
)


def call_with_names(args: Args, /, **params: Any) -> Any:
    """As `call_operation`. Without `--json`, and with a service, each session id becomes its agent's name."""
    reply = call_operation(args, **params)
    if args.json or not (connection := try_connect_service(args)):
        return reply
    with closing(connection):
        terminals = connection.call("sessions.terminals", {})["terminals"]
    # A name that several terminals have had refers to the running one, or else the last.
    ordered_terminals = sorted(terminals, key=lambda terminal: terminal["state"] != "ended")
    terminals_by_name = {terminal["name"].casefold(): terminal for terminal in ordered_terminals}
    names = {
        terminal["session"] or terminal["id"]: terminal["name"] for terminal in terminals_by_name.values()
    }
    return _replace_sessions(reply, names, "")


def _replace_sessions(value: Any, names: Mapping[str, str], key: str) -> Any:
    if isinstance(value, dict):
        return {item_key: _replace_sessions(item, names, item_key) for item_key, item in value.items()}
    if isinstance(value, list):
        return [_replace_sessions(item, names, key) for item in value]
    return names.get(value, value) if key in _SESSION_KEYS and isinstance(value, str) else value
