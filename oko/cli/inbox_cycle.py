"""Selects the agents of the inbox in turn, for `oko next` and for the key that `attach` handles."""

lazy from collections.abc import Callable
lazy from typing import Any


def list_running_terminal_ids(call: Callable[[str], Any]) -> set[str]:
    terminals = call("sessions.terminals")["terminals"]
    return {terminal["id"] for terminal in terminals if terminal["state"] != "ended"}


def list_inbox_terminals(call: Callable[[str], Any]) -> list[tuple[str, Any]]:
    """Returns each inbox item whose agent can be attached to, in order, after the id of its terminal."""
    running_ids, items = list_running_terminal_ids(call), call("inbox.list")["items"]
    if any(item.get("host") for item in items):
        agents = (
            agent for agent in call("sessions.live")["sessions"] if agent["host"] and not agent["quiet"]
        )
        running_ids.update(filter(None, (agent["terminal"] for agent in agents)))
    return [(item["terminal"], item) for item in items if item["terminal"] in running_ids]


class InboxCycle:
    """A dialog stays in the inbox after a visit, so the position in the cycle has to be stored."""

    def __init__(self) -> None:
        self._visited_ids: set[str] = set()

    def select_next(self, terminal_ids: list[str], current_id: str) -> str | None:
        """Returns the first of `terminal_ids` that this round has not visited; None if there is no other."""
        self._visited_ids.add(current_id)
        if self._visited_ids.issuperset(terminal_ids):
            self._visited_ids = set()
        candidates = (terminal for terminal in terminal_ids if terminal not in self._visited_ids)
        return next((terminal for terminal in candidates if terminal != current_id), None)
