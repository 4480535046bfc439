"""The file edits that make a CLI fetch the standing rules from Oko and report its state."""

import json
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

lazy from oko.core.screen_state import DialogKind
lazy from oko.core.state_reports import ReportedDialog

HOOK_TIMEOUT_SECONDS = 15  # enforced by the CLI; the hook's own timeout is much shorter
HOOK_FAILURE_MESSAGE = (
    "Oko could not read the operator's standing rules: its hook did not run. Rules may be in force. "
    "Tell the operator, and that `oko doctor` names the cause."
)
BOM = "\ufeff"
STATE_FLAG = "--report-state"
_PART_FLAG = "--part"
OWN_COMMAND = re.compile(r"-m oko hooks run\b")


class AnnouncedDialog(NamedTuple):
    """A dialog that a hook's event announces."""

    kind: DialogKind
    text: str
    tool: str
    transcript: str  # in which `find_close_time` looks for the answer
    thread: str | None = None  # the sub-agent that asks
    is_answer_hidden: bool = False  # nothing shows an approval until the call ends


class HarnessHooks(ABC):
    """A file's content is None if it does not exist. Content that cannot be edited raises ValueError."""

    max_context_size: ClassVar[int] = 40_000  # of one hook's text, in the unit of `measure_text`
    part_count: ClassVar[int] = 1  # the hooks of an event, each of which injects one part of the text

    @abstractmethod
    def get_path(self, env: Mapping[str, str]) -> str: ...

    @abstractmethod
    def add_hooks(self, content: str | None, command: Sequence[str]) -> str: ...

    @abstractmethod
    def remove_hooks(self, content: str) -> str | None: ...

    @abstractmethod
    def extract_own_content(self, content: str) -> str:
        """The content that Oko added. It excludes the user's settings, which may contain secrets."""

    def measure_text(self, text: str) -> int:
        return len(text.encode(errors="replace"))

    def find_blocking_reason(self, path: str, read_file: Callable[[str], str | None]) -> str | None:
        """Why the CLI would not run an installed hook, and the remedy."""
        return None

    def describe_dialog(self, event: Mapping[str, Any]) -> AnnouncedDialog | None:
        """`event` is the input of a hook that runs with `STATE_FLAG`."""
        return None

    def find_close_time(self, dialog: ReportedDialog, lines: Iterable[bytes]) -> float | None:
        """The time of the first record that proves `dialog` closed. `lines` may start before it opened."""
        return None

    def get_command_thread(self, env: Mapping[str, str], session: str) -> str | None:
        """The session or sub-agent whose shell command has `env`, if that child of the CLI is one.

        The start of such a process proves that a permission dialog was answered.
        """
        return None


def build_hook_output(event: str, context: str) -> dict[str, object]:
    return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": context}}


class CommandHooks(HarnessHooks):
    """Shell commands in a JSON file, in the format that Claude Code and Codex share."""

    # Measured: each passes 9,000 characters intact, and truncates 11,000.
    max_context_size = 9000
    part_count = 4
    events = ("SessionStart", "SubagentStart")  # the first also follows each compaction
    state_events: ClassVar[Mapping[str, str | None]] = {}  # each with its matcher

    def add_hooks(self, content: str | None, command: Sequence[str]) -> str:
        settings = parse_settings(content or "")
        for event in self.events:
            fallback_output = shlex.quote(json.dumps(build_hook_output(event, HOOK_FAILURE_MESSAGE)))
            for part in range(1, self.part_count + 1):
                part_command = shlex.join([*command, _PART_FLAG, str(part)])
                _upsert_hook(settings, event, {"command": f"{part_command} || echo {fallback_output}"})
        # With `exec`, the CLI is the hook's parent. An `async` hook can neither delay nor answer a dialog.
        state_hook = {"command": f"exec {shlex.join([*command, STATE_FLAG])}", "async": True}
        for event, matcher in self.state_events.items():
            _upsert_hook(settings, event, state_hook, matcher)
        return _serialize_settings(content or "", settings)

    def remove_hooks(self, content: str) -> str | None:
        if not self.extract_own_content(content):
            return content
        settings = parse_settings(content)
        events = settings.get("hooks", {})
        for event, group_index, hook_index, _ in reversed(list_own_hooks(settings)):
            hooks = events[event][group_index]["hooks"]
            del hooks[hook_index]
            if not hooks:
                del events[event][group_index]
            if not events[event]:
                del events[event]
            if not events:
                del settings["hooks"]
        return _serialize_settings(content, settings)

    def extract_own_content(self, content: str) -> str:
        if not OWN_COMMAND.search(content):
            return ""  # the other content is not parsed, so it need not be valid JSON
        return "".join(
            f"hooks.{event}: {json.dumps(hook, ensure_ascii=False)}\n"
            for event, _, _, hook in list_own_hooks(parse_settings(content))
        )


def _upsert_hook(
    settings: dict[str, Any], event: str, fields: Mapping[str, object], matcher: str | None = None
) -> None:
    hook = {"type": "command", **fields, "timeout": HOOK_TIMEOUT_SECONDS}
    # Codex trusts a hook by its index, so existing hooks must keep their positions.
    for own_event, _, _, own_hook in list_own_hooks(settings):
        if own_event == event and _get_hook_identity(own_hook) == _get_hook_identity(hook):
            own_hook.update(hook)
            return
    hook_groups = settings.setdefault("hooks", {}).setdefault(event, [])
    hook_groups.append(({"matcher": matcher} if matcher else {}) | {"hooks": [hook]})


def _get_hook_identity(hook: Mapping[str, object]) -> str:
    """Distinguishes Oko's hooks of one event. The rules hook of an earlier version becomes part 1."""
    flag = re.search(rf"(?<= )({STATE_FLAG}|{_PART_FLAG} \d+)", str(hook["command"]))
    return flag[0] if flag else f"{_PART_FLAG} 1"


def parse_settings(content: str) -> dict[str, Any]:
    settings = json.loads(content.removeprefix(BOM).strip() or "{}")
    events = settings.get("hooks", {}) if isinstance(settings, dict) else None
    if not (
        isinstance(events, dict) and all(isinstance(hook_groups, list) for hook_groups in events.values())
    ):
        raise ValueError('it must be a JSON object, whose "hooks" gives a list for each event')
    return dict(settings)


def list_own_hooks(settings: Mapping[str, Any]) -> list[tuple[str, int, int, dict[str, Any]]]:
    """Each of Oko's hooks, after its event, group index and hook index."""
    return [
        (event, group_index, hook_index, hook)
        for event, hook_groups in settings.get("hooks", {}).items()
        for group_index, group in enumerate(hook_groups)
        if isinstance(group, dict) and isinstance(group.get("hooks"), list)
        for hook_index, hook in enumerate(group["hooks"])
        if isinstance(hook, dict) and OWN_COMMAND.search(str(hook.get("command")))
    ]


def _serialize_settings(content: str, settings: Mapping[str, Any]) -> str:
    """Preserves the indentation, line endings and BOM of `content`; returns it if `settings` is unchanged."""
    if content and parse_settings(content) == settings:
        return content
    indent = re.search(r'\n([ \t]+)"', content)
    text = json.dumps(settings, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
    text = text.encode(errors="backslashreplace").decode()  # a lone surrogate stays an escape
    text = text.replace("\n", "\r\n") if "\r\n" in content else text
    return BOM * content.startswith(BOM) + text
