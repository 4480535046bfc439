"""A session's history: the messages before its role or the model. Only `oko tasks sweep` classifies them."""

from collections.abc import Iterable

from attrs import frozen

from oko.core.entries import parse_timestamp_or_none
from oko.core.ledger.records import LedgerMessage
from oko.core.model import ModelSettings
from oko.core.roles import Role
from oko.core.times import CLOCK_TOLERANCE_SECONDS

_ROLE_LOOKBACK_SECONDS = 600.0  # the message that makes a session a supervisor precedes its role
_BINDING_DELAY_SECONDS = 30.0  # by which a new session's first message may precede its mark


@frozen
class HistoryMark:
    start_time: float  # the result of `get_start_time` for which it is valid
    last_number: int = 0  # of the history's messages
    latest_time: float = 0.0  # of the same; above `start_time` if the clock had been set back


def get_start_time(settings: ModelSettings, role: Role) -> float:
    return max(
        parse_timestamp_or_none(settings.set_at) or 0.0,
        (parse_timestamp_or_none(role.recorded_at) or 0.0) - _ROLE_LOOKBACK_SECONDS,
    )


def build_history_mark(messages: Iterable[LedgerMessage], start_time: float, now: float) -> HistoryMark:
    end_time = now + CLOCK_TOLERANCE_SECONDS
    # A `start_time` in the future was recorded before the clock was set back.
    earliest_time = now - _BINDING_DELAY_SECONDS if start_time > end_time else start_time
    history = {
        message.number: timestamp
        for message in messages
        if not earliest_time <= (timestamp := _get_timestamp(message)) <= end_time
    }
    return HistoryMark(start_time, max(history, default=0), max(history.values(), default=0.0))


def is_after_history(message: LedgerMessage, start_time: float, mark: HistoryMark | None) -> bool:
    timestamp = _get_timestamp(message)
    if mark is None or mark.start_time != start_time:
        return timestamp >= start_time
    # A rewritten transcript can give a new message a lower number.
    return message.number > mark.last_number or (timestamp >= start_time and timestamp > mark.latest_time)


def _get_timestamp(message: LedgerMessage) -> float:
    return parse_timestamp_or_none(message.at) or 0.0
