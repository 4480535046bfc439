"""Copilot CLI's shell commands that outlive their calls. A result's last line reports the shell's state."""

import re
from collections.abc import Iterator

from msgspec import Struct

from oko.core.entries import ToolCall
from oko.core.eviction import evict_oldest_items
from oko.core.transcripts.events import BackgroundTaskChanged, CommandEnded, LateCommit, TranscriptEvent
from oko.core.transcripts.tool_calls import may_commit, parse_commit_ids

_MAX_COMMANDS = 32
_MAX_COMMAND_LENGTH = 2000
_MAX_STATUS_LENGTH = 600
_EXIT_STATUS = re.compile(r"<(?:.*?shellId: (\S+) )?(?:completed|exited) with exit code (-?[0-9]{1,10})>")
_RUNNING_STATUS = re.compile(
    r"<command (?:started in .*?with shellId: (\S+?)\.?[ >]"
    r"|with shellId: (\S+) (?:is still running|moved to))"
)
_STOPPED_STATUS = re.compile(r"<command with id: (\S+) (?:had already )?stopped>")


class ShellTracker(Struct):
    commands_by_call: dict[str, str] = {}
    commands_by_shell: dict[str, str] = {}  # of those that have outlived their calls
    last_ended_shell: str | None = None  # a notification and then a result report the same exit

    def add_call(self, call_id: str, command: str) -> None:
        self.commands_by_call[call_id] = command[:_MAX_COMMAND_LENGTH]
        evict_oldest_items(_MAX_COMMANDS, self.commands_by_call)

    def apply_result(self, call_id: str, text: str, at: str | None) -> Iterator[TranscriptEvent]:
        command, status_line = self.commands_by_call.pop(call_id, None), _get_status_line(text)
        if command:
            if match := _RUNNING_STATUS.match(status_line):
                self.commands_by_shell[shell_id := match[1] or match[2]] = command
                evict_oldest_items(_MAX_COMMANDS, self.commands_by_shell)
                self.last_ended_shell = None  # an id can be reused
                yield BackgroundTaskChanged(f"shell {shell_id}", True)
        elif match := _STOPPED_STATUS.match(status_line):
            yield from self.end_shell(match[1], None)
        elif (match := _EXIT_STATUS.fullmatch(status_line)) and match[1] in self.commands_by_shell:
            yield from self.end_shell(match[1], int(match[2]))
            if may_commit(ToolCall("", "bash", {"command": self.commands_by_shell.pop(match[1])})):
                yield LateCommit(at, parse_commit_ids(text))

    def end_shell(self, shell_id: str, exit_status: int | None) -> Iterator[TranscriptEvent]:
        """Keeps the command, since its output follows in another call's result."""
        if shell_id == self.last_ended_shell:
            return
        self.last_ended_shell = shell_id
        yield BackgroundTaskChanged(f"shell {shell_id}", False)
        if exit_status is not None and (command := self.commands_by_shell.get(shell_id)):
            yield CommandEnded(command, bool(exit_status))


def parse_exit_status(result_text: str) -> int | None:
    match = _EXIT_STATUS.fullmatch(_get_status_line(result_text))
    return int(match[2]) if match else None


def _get_status_line(text: str) -> str:
    return text[-_MAX_STATUS_LENGTH:].rpartition("\n")[2] if text.endswith(">") else ""
