"""The table of named actions, and their keys. The help, the palette, the footer and `[keys]` all use it."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from oko.core.user_input import normalize_key

_KEY_NAME = re.compile(
    r"\S|((ctrl|alt|shift)\+)*([a-z0-9]|f\d{1,2}|space|enter|tab|escape|backspace|delete|insert"
    r"|up|down|left|right|home|end|pageup|pagedown)"
)


class Action(NamedTuple):
    name: str
    group: str
    keys: tuple[str, ...]
    description: str


ACTIONS = (
    Action("allow", "Answer", ("a",), "Allow, approve or confirm"),
    Action("deny", "Answer", ("d",), "Deny"),
    Action("denyWithReason", "Answer", ("D",), "Deny with a reason"),
    Action("choose", "Answer", tuple("123456789"), "Choose an option"),
    Action("previousQuestion", "Answer", ("backspace",), "Go back one question"),
    Action("next", "Move", ("tab",), "Go to the next inbox item"),
    Action("down", "Move", ("j", "down"), "Select the next row"),
    Action("up", "Move", ("k", "up"), "Select the previous row"),
    Action("first", "Move", ("g", "home"), "Select the first row"),
    Action("last", "Move", ("G", "end"), "Select the last row"),
    Action("filter", "Move", ("/",), "Filter the list"),
    Action("search", "Move", ("f",), "Search all transcripts"),
    Action("back", "Move", ("escape",), "Clear zoom, marks or filter"),
    Action("open", "Read", ("o",), "Open at full size"),
    Action("view", "Read", ("v",), "Show the next view"),
    Action("pageDown", "Read", ("space", "pagedown"), "Scroll down"),
    Action("pageUp", "Read", ("b", "pageup"), "Scroll up"),
    Action("pan", "Read", ("l", "right"), "Pan wide lines"),
    Action("read", "Read", ("e",), "Mark as read"),
    Action("unread", "Read", ("u",), "Mark as unread"),
    Action("snooze", "Read", ("z",), "Snooze its signs"),
    Action("attach", "Agents", ("enter",), "Attach, or resume"),
    Action("reply", "Agents", ("r",), "Reply, or send to the marked"),
    Action("mark", "Agents", ("m",), "Mark or unmark"),
    Action("markAll", "Agents", ("M",), "Mark all that are listed"),
    Action("start", "Agents", ("n",), "Start a task in a worktree"),
    Action("startHere", "Agents", ("H",), "Start in the directory"),
    Action("interrupt", "Agents", ("i",), "Interrupt its turn"),
    Action("rename", "Agents", ("N",), "Rename"),
    Action("restart", "Agents", ("R",), "Restart"),
    Action("end", "Agents", ("X",), "End"),
    Action("showEnded", "Agents", (".",), "Show or hide ended agents"),
    Action("diff", "Work", ("c",), "Show its changes"),
    Action("log", "Work", ("L",), "Show its check's log"),
    Action("done", "Work", ("V",), "Verify it, as `oko done`"),
    Action("merge", "Work", ("w",), "Merge it, or the marked"),
    Action("mergeResolve", "Work", ("W",), "Merge; the agent resolves"),
    Action("mergeSquash", "Work", ("S",), "Merge as one commit"),
    Action("pullRequest", "Work", ("P",), "Push; open a pull request"),
    Action("remove", "Work", ("x",), "Remove its worktree"),
    Action("removeAttempts", "Work", ("A",), "Remove the other attempts"),
    Action("trust", "Work", ("T",), "Review and trust .oko.toml"),
    Action("teamUp", "Work", (), "Start the team"),
    Action("teamDown", "Work", (), "End the team"),
    Action("palette", "Oko", (":", "ctrl+p"), "Run an action by name"),
    Action("help", "Oko", ("?",), "List the keys"),
    Action("quit", "Oko", ("q", "ctrl+c"), "Quit; agents keep running"),
)


class Keymap:
    def __init__(
        self,
        overrides: Mapping[str, Sequence[str]] | None = None,
        attach_keys: tuple[str, str] = ("ctrl+\\", "ctrl+]"),
    ) -> None:
        """A key in `overrides` is removed from its default action. Raises ValueError for an invalid entry."""
        self.attach_keys = attach_keys  # `detachKey` and `nextKey`, which `oko attach` handles
        action_names = {normalize_key(action.name): action.name for action in ACTIONS}
        self._keys_by_action: dict[str, tuple[str, ...]] = {}
        self._actions_by_key: dict[str, str] = {}
        for configured_name, keys in (overrides or {}).items():
            if (name := action_names.get(normalize_key(configured_name))) is None:
                raise ValueError(f"{configured_name!r} is not one of {', '.join(action_names.values())}")
            self._bind_keys(name, keys)
        for action in ACTIONS:
            if action.name not in self._keys_by_action:
                unbound_keys = [key for key in action.keys if key not in self._actions_by_key]
                if action.name == "choose" and len(unbound_keys) < len(action.keys):
                    raise ValueError("a digit is bound to another action, so `choose` must be set too")
                self._bind_keys(action.name, unbound_keys)

    def find_action(self, key: str) -> str | None:
        return self._actions_by_key.get(key)

    def get_keys(self, action_name: str) -> tuple[str, ...]:
        return self._keys_by_action[action_name]

    def format_key(self, action_name: str) -> str:
        """Returns the action's first key, or an empty string if it is unbound."""
        keys = self._keys_by_action[action_name]
        if action_name == "choose" and keys:
            return f"{keys[0]}-{keys[-1]}"
        return keys[0].replace("escape", "esc") if keys else ""

    def _bind_keys(self, action_name: str, keys: Sequence[str]) -> None:
        self._keys_by_action[action_name] = tuple(keys)
        for key in keys:
            if not _KEY_NAME.fullmatch(key):
                raise ValueError(f"{key!r} is not a character, or a key such as f2, tab or ctrl+r")
            if self._actions_by_key.setdefault(key, action_name) != action_name:
                raise ValueError(f"{key!r} is bound to both {self._actions_by_key[key]} and {action_name}")
