"""The parts of Claude Code's records that carry usage or background work."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from oko.core.entries import parse_timestamp_or_none
from oko.core.limits import MAX_TIMER_SECONDS
from oko.core.transcripts.events import BackgroundTaskChanged, TimerFired, TimerSet, TokenUsage
from oko.harness.decoding import TokenCount, build_timer_event, parse_milliseconds

_ITERATIONS_NOT_IN_TOTAL = ("advisor_message", "compaction")
_WAKEUP_TIMER_ID = "wakeup"  # a session has at most one
_TASK_ID = re.compile(r"<(?:task|shell)-id>([^<]+)</")
_MONITOR_END_PATTERN = re.compile(r"<event>\s*\[Monitor (?:stopped|timed out|expired)")


class _CacheCreation(Struct, gc=False):
    ephemeral_1h_input_tokens: TokenCount | None = 0


class ClaudeUsage(Struct, gc=False):
    input_tokens: TokenCount | None = 0
    output_tokens: TokenCount | None = 0
    cache_read_input_tokens: TokenCount | None = 0
    cache_creation_input_tokens: TokenCount | None = 0
    cache_creation: _CacheCreation | None = None
    speed: str | None = None
    iterations: list[ClaudeUsage] | None = None
    type: str | None = None  # these two belong to an iteration
    model: str | None = None

    @property
    def normalized_usage(self) -> TokenUsage:
        cache_write = self.cache_creation_input_tokens or 0
        one_hour_tokens = self.cache_creation.ephemeral_1h_input_tokens if self.cache_creation else 0
        return TokenUsage(
            self.input_tokens or 0,
            self.output_tokens or 0,
            self.cache_read_input_tokens or 0,
            cache_write,
            min(one_hour_tokens or 0, cache_write),
        )

    def list_separate_iterations(self) -> list[ClaudeUsage]:
        """Returns the requests that the API omits from the top-level counts."""
        return [part for part in self.iterations or () if part.type in _ITERATIONS_NOT_IN_TOTAL]

    def get_last_prompt_tokens(self) -> int:
        """Returns 0 if there are no `message` iterations, whose sum the top-level counts are."""
        for part in reversed(self.iterations or ()):
            if part.type == "message":
                return part.normalized_usage.prompt_tokens
        return 0


class ToolUseResult(Struct, rename="camel", gc=False):
    """A record's `toolUseResult`. The schema differs by tool, so no field's type can be relied on."""

    status: Any = None
    error: Any = None
    # Bash, and the tools that poll or stop a task
    background_task_id: Any = None
    shell_id: Any = None
    killed_shell: Any = field(default=None, name="shell_id")
    stopped_task: Any = field(default=None, name="task_id")
    task: Any = None
    # Agent, SendMessage, Workflow and Monitor
    is_async: Any = None
    agent_id: Any = None
    resumed_agent_id: Any = None
    task_id: Any = None
    timeout_ms: Any = None
    # ScheduleWakeup, CronCreate and CronDelete
    scheduled_for: Any = None
    stopped: Any = None
    id: Any = None
    next_fire_at: Any = None
    ended_loop_wakeup: Any = None


def decode_task_events(
    result: ToolUseResult, timestamp: str | None
) -> Iterator[BackgroundTaskChanged | TimerSet]:
    """Yields the tasks and timers that `result`, written at `timestamp`, starts or ends."""
    is_launch = result.is_async or result.status in ("async_launched", "remote_launched")
    if started_id := result.background_task_id or result.resumed_agent_id:
        yield BackgroundTaskChanged(str(started_id), True)
    elif is_launch and (launched_id := result.agent_id or result.task_id):
        yield BackgroundTaskChanged(str(launched_id), not result.error)
    elif result.task_id and result.timeout_ms is not None:  # Monitor; `timeoutMs` is 0 if it is persistent
        timeout_seconds = parse_milliseconds(result.timeout_ms)
        started_at = parse_timestamp_or_none(timestamp)
        if timeout_seconds and started_at and timeout_seconds <= MAX_TIMER_SECONDS:
            yield TimerSet(str(result.task_id), started_at + timeout_seconds)
        else:
            yield BackgroundTaskChanged(str(result.task_id), True)
    elif result.scheduled_for is not None:
        due_at = None if result.stopped else parse_milliseconds(result.scheduled_for)
        yield build_timer_event(_WAKEUP_TIMER_ID, due_at)
    elif result.id:  # CronDelete's result has only the `id`
        yield build_timer_event(f"cron:{result.id}", parse_milliseconds(result.next_fire_at))
        if result.ended_loop_wakeup:
            yield BackgroundTaskChanged(_WAKEUP_TIMER_ID, False)
    elif stopped_id := result.killed_shell or result.stopped_task:
        yield BackgroundTaskChanged(str(stopped_id), False)
    elif result.shell_id and result.status != "running":
        yield BackgroundTaskChanged(str(result.shell_id), False)
    elif isinstance(task := result.task, dict) and task.get("status") not in ("running", "pending"):
        yield BackgroundTaskChanged(str(task.get("task_id")), False)


def decode_fired_timer(task_id: str | None, task_kind: str | None) -> TimerFired:
    return TimerFired(_WAKEUP_TIMER_ID if task_kind == "loop" else f"cron:{task_id}")


def decode_notifications(text: str) -> Iterator[BackgroundTaskChanged]:
    """Yields the tasks that `text` reports as ended. A monitor's `<event>` with no `<status>` ends none."""
    for notification in text.split("</task-notification>"):
        header, event_tag, _ = notification.partition("<event>")
        has_status = "<status>" in header or "<status>" in notification.rpartition("</event>")[2]
        if not event_tag or has_status or _MONITOR_END_PATTERN.search(notification):
            yield from (BackgroundTaskChanged(task_id, False) for task_id in _TASK_ID.findall(header))
