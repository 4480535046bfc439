"""Rate limits of the control pass. They prevent two agents from triggering each other indefinitely."""

import math
from collections.abc import Iterable, Sequence
from enum import StrEnum

from attrs import frozen

from oko.core.attention.declaration import ControlRateLimits
from oko.core.attention.sign_input import SignInput
from oko.core.delivery.state import DeliveryStatus
from oko.core.terminals import AgentState
from oko.core.times import CLOCK_TOLERANCE_SECONDS, format_time
from oko.core.transcripts.activity import Activity
from oko.core.transcripts.events import TurnEnd
lazy from oko.core.usage_limits import parse_reset_time

_MAX_BACK_OFF_SECONDS = 366 * 86400


class ControlMessageKind(StrEnum):
    HANDOVER = "handover"
    CONTINUATION = "continuation"
    USAGE_RESET = "usage reset"


@frozen
class ControlTrigger:
    """A single-use reason to send a control message."""

    session: str  # the session that has the sign
    sign: str
    occasion: str


@frozen
class ControlHistoryEntry:
    occasion: str
    at: float


@frozen(kw_only=True)
class ControlRecord:
    errand: ControlMessageKind
    session: str  # the recipient
    causes: Sequence[ControlTrigger]
    message: str
    delivery: DeliveryStatus
    at: str


@frozen
class ControlDelay:
    reason: str
    until: float = math.inf  # or until the state changes


def was_interrupted(agent: SignInput) -> bool:
    """Applies to an idle agent. A turn interrupted before any output stays open in the transcript."""
    activity, terminal = agent.activity, agent.terminal
    if activity is None or terminal is None or terminal.state is not AgentState.IDLE:
        return False
    ended_at = activity.last_message_at if activity.turn_open else activity.turn_ended_at
    is_unfinished = activity.turn_open or activity.turn_end is TurnEnd.INTERRUPTED
    return is_unfinished and ended_at >= terminal.launch.started_at


def get_limit_reset_time(activity: Activity | None) -> float | None:
    if activity is None or activity.turn_end is not TurnEnd.FAILED:
        return None
    return parse_reset_time(activity.final_text, activity.turn_ended_at)


def find_blocking_reason(agent: SignInput, limits: ControlRateLimits, now: float) -> ControlDelay | None:
    """Returns the reason that nothing may be typed to `agent` now, if any."""
    if (terminal := agent.terminal) is None or not terminal.is_running:
        return ControlDelay("it is not running in Oko")
    if terminal.state is AgentState.DIALOG:
        return ControlDelay("it shows a dialog")
    if terminal.state is not AgentState.IDLE or terminal.held or not terminal.has_prompted:
        return ControlDelay("it is busy")
    if terminal.viewers:
        return ControlDelay("someone is attached to it")
    if terminal.has_draft:
        return ControlDelay("its message box holds a draft")
    if was_interrupted(agent):
        return ControlDelay("its last turn was interrupted")
    reset_at = get_limit_reset_time(agent.activity)
    if reset_at and now < (deadline := reset_at + limits.after_reset_seconds):
        return ControlDelay(f"its usage limit resets at {format_time(reset_at)}", deadline)
    return None


def check_back_off(
    history: Sequence[ControlHistoryEntry], progress: Iterable[float], limits: ControlRateLimits, now: float
) -> ControlDelay | None:
    """`history` covers one session and sign, oldest first. Progress is a commit or a finished defect."""

    def get_sort_key(timestamp: float) -> tuple[bool, float]:
        """A future `timestamp` predates a backward clock jump, so it sorts first."""
        return timestamp <= now + CLOCK_TOLERANCE_SECONDS, timestamp

    last_progress_key = max(map(get_sort_key, filter(None, progress)), default=(False, 0.0))
    consecutive_times = [entry.at for entry in history if get_sort_key(entry.at) > last_progress_key]
    if len(consecutive_times) >= limits.most_in_a_row:
        return ControlDelay(
            f"it was told of this {len(consecutive_times)} times, and no commit or finished defect followed"
        )
    if consecutive_times and consecutive_times[-1] <= now + CLOCK_TOLERANCE_SECONDS:
        delay_seconds = min(
            limits.back_off_seconds * 2 ** (len(consecutive_times) - 1), _MAX_BACK_OFF_SECONDS
        )
        if now < (deadline := consecutive_times[-1] + delay_seconds):
            return ControlDelay(f"it backs off until {format_time(deadline)}", deadline)
    return None


def check_hourly_cap(
    sent_times: Sequence[float], limits: ControlRateLimits, now: float
) -> ControlDelay | None:
    latest_time = now + CLOCK_TOLERANCE_SECONDS
    recent_times = sorted(timestamp for timestamp in sent_times if now - 3600 < timestamp <= latest_time)
    if len(recent_times) < limits.most_an_hour:
        return None
    deadline = recent_times[0] + 3600 if recent_times else math.inf
    return ControlDelay(f"it has had {len(recent_times)} within the hour, which is the cap", deadline)


@frozen(kw_only=True)
class ControlAction:
    errand: ControlMessageKind
    session: str
    name: str | None
    causes: tuple[ControlTrigger, ...]
    text: str
    withheld: str | None = None  # why it was not typed
    message: str | None = None
    delivery: DeliveryStatus | None = None
