"""What the transcript shows of a turn's work: the edited files, and the last check."""

import os
import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from oko.core.entries import Entry, ToolCall
from oko.core.eviction import evict_oldest_items
from oko.core.text import truncate_to_line
from oko.core.transcripts.call_categories import CallCategory, categorize_call
from oko.core.transcripts.events import CommandEnded
from oko.core.transcripts.tool_calls import get_command, get_script, unescape_script

MAX_EDITED_FILES = 100
_MAX_SUBAGENT_EDITS = 1000  # in one transcript file
_MAX_PATH_LENGTH = 500
_MAX_COMMAND_LENGTH = 2000
_MAX_HEADER_LENGTH = 400  # of a result, in which a harness reports the process's state

_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path")
_PATCH_PATH = re.compile(r"\*\*\* (?:Add|Update|Delete) File: ([^\n]+)")
# Much faster than `_CHECK_COMMAND`, and most commands have none of these.
_CHECK_KEYWORD = re.compile(r"test|check|lint|build|verify|mypy|pyright|tsc|tox|nox|jest|clippy|vet|rspec")
_CHECK_COMMAND = re.compile(
    r"""(?:^|[;&\n(])[ ]*+
    (?:\w++=\S*+[ ]++ | (?:env|time|nice|npx|bunx|uvx|timeout[ ]++\S++|(?:uv|poetry|pdm|hatch)[ ]run
        |(?:bundle|pnpm)[ ]exec)[ ]++ | (?:[\w.~-]*+/)*+python[\d.]*+[ ]-m[ ])*+
    (?:[\w.~-]*+/)*+
    (pytest|unittest|mypy|pyright|tox|nox|jest|vitest|tsc|eslint|rspec|ctest|ruff[ ]check|node[ ]--test
        | (?:npm|pnpm|yarn|bun|deno|make|just|cargo|go|dotnet|mvn|gradlew?|swift|mix|zig)[ ](?:run[ ])?
          (?:test|nextest|check|typecheck|lint|build|verify|clippy|vet)[\w:-]{0,40}+)
    (?![^\s;&|)])""",
    re.VERBOSE,
)
# After a check, each of these replaces its exit status with another command's.
_STATUS_MASK = re.compile(r"[|;\n]|(?<![&>])&(?![&>])")
_EXIT_STATUS = re.compile(r"""(?:Process exited with code |Exit code:? |"exit_code": ?)(-?\d+)""")
_RUNNING_MARKERS = ("running in background", "to the background", "Process running with", "Background job")
_RUNNING_TRAILER = re.compile(
    r"^<command (?:started in|with shellId: \S+ (?:is still running|moved to))", re.MULTILINE
)
_BACKGROUND_KEYS = ("run_in_background", "async")
_TOOLS_WITH_ERROR_FLAG = frozenset({"Bash", "bash"})


class CheckOutcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    RAN = "ran"  # the transcript does not have the check's own exit status


class TurnEvidence(Struct, frozen=True, gc=False):
    """It starts at a message, and includes later turns that no message opened."""

    started_at: float = 0.0
    is_headless: bool = False  # a program passed the message, as with `claude -p`
    has_ended: bool = True  # the next message starts new evidence
    files: tuple[str, ...] = ()  # the first MAX_EDITED_FILES
    check: str | None = None  # the program and subcommand of the last test, lint or build
    check_outcome: CheckOutcome = CheckOutcome.RAN
    edit_count: int = 0  # since that check
    is_exit_pending_result: bool = False  # `CommandEnded` gave the outcome, and the call's result follows
    checked_at: float = 0.0  # when that check started


class SubagentEdits(Struct, omit_defaults=True):
    """The edits of one file's sub-agents. Only their times relate them to the session's turns and checks."""

    times: list[float] = []
    files: dict[str, float] = {}  # the time of each path's last edit, oldest first
    open_calls: dict[str, list[str]] = {}  # the paths, by call id

    def apply_entry(
        self, entry: Entry, timestamp: float, call_categories: Mapping[str, CallCategory]
    ) -> None:
        for call in entry.calls:
            if (call_categories.get(call.tool) or categorize_call(call)) is CallCategory.EDIT:
                self.open_calls[call.id] = _list_edited_paths(call)
                evict_oldest_items(MAX_EDITED_FILES, self.open_calls)
        paths = self.open_calls.pop(entry.call or "", None)
        if paths is not None and not _has_edit_failed(entry):
            self.times = [*self.times[1 - _MAX_SUBAGENT_EDITS :], timestamp]
            for path in paths:
                self.files.pop(path, None)
                self.files[path] = timestamp
            evict_oldest_items(MAX_EDITED_FILES, self.files)


class _CheckCommand(Struct, frozen=True, gc=False):
    name: str
    chain: str | None  # the command from its first check on, if `&&` follows that
    is_masked: bool  # a later command determines the exit status

    def describe_outcome(self, command_outcome: CheckOutcome) -> tuple[str, CheckOutcome]:
        if self.is_masked:
            return self.name, CheckOutcome.RAN
        if self.chain and command_outcome is CheckOutcome.FAILED:  # any command of it may have failed
            return truncate_to_line(self.chain, 60), command_outcome
        return self.name, command_outcome


def record_edit(evidence: TurnEvidence, call: ToolCall, result: Entry, cwd: str | None) -> TurnEvidence:
    return evidence if _has_edit_failed(result) else _add_edits(evidence, _list_edited_paths(call), 1, cwd)


def record_edit_times(
    edit_times: dict[str, float], call: ToolCall, result: Entry, cwd: str | None, timestamp: float
) -> None:
    """Keeps the latest MAX_EDITED_FILES paths."""
    if not _has_edit_failed(result):
        for path in _list_edited_paths(call):
            edit_times.pop(absolute_path := os.path.join(cwd or "", path), None)
            edit_times[absolute_path] = timestamp
        evict_oldest_items(MAX_EDITED_FILES, edit_times)


def merge_edit_times(
    own_times: Mapping[str, float], subagent_edits: Iterable[SubagentEdits], cwd: str | None
) -> dict[str, float]:
    edit_times = dict(own_times)
    for edits in subagent_edits:
        for path, edited_at in edits.files.items():
            absolute_path = os.path.join(cwd or "", path)
            edit_times[absolute_path] = max(edited_at, edit_times.get(absolute_path, 0.0))
    return edit_times


def add_subagent_edits(
    evidence: TurnEvidence, subagent_edits: Iterable[SubagentEdits], cwd: str | None
) -> TurnEvidence:
    for edits in subagent_edits:
        if edits.times and edits.times[-1] >= evidence.started_at:
            paths = (path for path, edited_at in edits.files.items() if edited_at >= evidence.started_at)
            since_time = max(evidence.started_at, evidence.checked_at)
            edit_count = sum(edited_at >= since_time for edited_at in edits.times)
            evidence = _add_edits(evidence, paths, edit_count, cwd)
    return evidence


def _add_edits(
    evidence: TurnEvidence, paths: Iterable[str], edit_count: int, cwd: str | None
) -> TurnEvidence:
    prefix = os.path.join(cwd or ".", "")
    relative_paths = (path.removeprefix(prefix) for path in paths)
    files = tuple(dict.fromkeys((*evidence.files, *relative_paths)))[:MAX_EDITED_FILES]
    return replace(evidence, files=files, edit_count=evidence.edit_count + edit_count)


def _has_edit_failed(result: Entry) -> bool:
    is_rejected_patch = result.text.startswith("apply_patch verification failed")
    return bool(result.error or _parse_exit_status(result) or is_rejected_patch)


def record_command(evidence: TurnEvidence, call: ToolCall, result: Entry, started_at: float) -> TurnEvidence:
    """Returns `evidence` itself unless `call` ran a check."""
    if (script := get_script(call)) and not _CHECK_KEYWORD.search(script, 0, _MAX_COMMAND_LENGTH):
        return evidence  # without the cost of extracting its command
    if not (check := _find_check(get_command(call))):
        return evidence
    if evidence.is_exit_pending_result:
        return replace(evidence, is_exit_pending_result=False)
    name, outcome = check.describe_outcome(_get_outcome(call, result))
    return replace(evidence, check=name, check_outcome=outcome, edit_count=0, checked_at=started_at)


def record_exit(
    evidence: TurnEvidence, event: CommandEnded, running_calls: Iterable[tuple[ToolCall, float]], now: float
) -> TurnEvidence:
    """`running_calls` has each call with its start time."""
    if not (check := _find_check(event.command)):
        return evidence
    name, outcome = check.describe_outcome(CheckOutcome.FAILED if event.has_failed else CheckOutcome.PASSED)
    start_times = [started_at for call, started_at in running_calls if _find_check(get_command(call))]
    is_call_open = bool(start_times)
    # An edit since the start of a check that outlived its call may not have been checked.
    is_late_result = not is_call_open and (evidence.check, evidence.check_outcome) == (
        check.name,
        CheckOutcome.RAN,
    )
    return replace(
        evidence,
        check=name,
        check_outcome=outcome,
        edit_count=evidence.edit_count if is_late_result else 0,
        is_exit_pending_result=is_call_open,
        checked_at=evidence.checked_at if is_late_result else min(start_times, default=now),
    )


def _find_check(command: str | None) -> _CheckCommand | None:
    if not command or len(command) > _MAX_COMMAND_LENGTH or not _CHECK_KEYWORD.search(command):
        return None
    return _parse_check(command)


@lru_cache(maxsize=256)  # an agent repeats its checks
def _parse_check(command: str) -> _CheckCommand | None:
    command = command.partition("<<")[0].strip()  # a here-document's lines are not commands
    matches = [match for match in _CHECK_COMMAND.finditer(command) if not _is_quoted(command, match.start(1))]
    if not matches:
        return None
    is_masked = bool(_STATUS_MASK.search(command, matches[-1].end()))
    chain = command[matches[0].start(1) :]
    return _CheckCommand(matches[-1][1], chain if "&&" in chain else None, is_masked)


def _is_quoted(command: str, index: int) -> bool:
    return any(command.count(quote_character, 0, index) % 2 for quote_character in "'\"")


def _get_outcome(call: ToolCall, result: Entry) -> CheckOutcome:
    is_background = isinstance(call.arguments, dict) and any(map(call.arguments.get, _BACKGROUND_KEYS))
    if is_background or any(map(result.text[:_MAX_HEADER_LENGTH].__contains__, _RUNNING_MARKERS)):
        return CheckOutcome.RAN
    if _RUNNING_TRAILER.search(result.text[-2 * _MAX_HEADER_LENGTH :]):
        return CheckOutcome.RAN
    if result.error:
        return CheckOutcome.FAILED
    if call.tool in _TOOLS_WITH_ERROR_FLAG:
        return CheckOutcome.PASSED
    if (exit_status := _parse_exit_status(result)) is None:
        return CheckOutcome.RAN
    return CheckOutcome.FAILED if exit_status else CheckOutcome.PASSED


def _parse_exit_status(result: Entry) -> int | None:
    status_match = _EXIT_STATUS.search(result.text, 0, _MAX_HEADER_LENGTH)
    return int(status_match[1]) if status_match else None


def _list_edited_paths(call: ToolCall) -> list[str]:
    arguments = call.arguments
    if isinstance(arguments, dict):
        if paths := [path for key in _PATH_KEYS if isinstance(path := arguments.get(key), str)]:
            return [paths[0][:_MAX_PATH_LENGTH]]
        patch = arguments.get("input") or arguments.get("patchText") or get_command(call)
    else:
        patch = unescape_script(get_script(call)) or arguments
    return [path[:_MAX_PATH_LENGTH] for path in _PATCH_PATH.findall(patch)] if isinstance(patch, str) else []
