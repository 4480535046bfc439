"""Ledger records: the operator's messages, their readings, and who may change a reading."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum

from attrs import evolve, frozen

from oko.core.callers import OPERATOR
from oko.core.entries import parse_timestamp_or_none
from oko.core.errors import Refusal
from oko.core.ledger.repository import Repository
from oko.core.shell import quote_identifier
from oko.core.text import escape_control_characters, truncate_to_line

MODEL_READER = "model"  # the `reader` value of a model's reading


class MessageKind(StrEnum):
    RULE = "rule"
    ORDER = "order"
    QUESTION = "question"
    DEFECT = "defect"
    OTHER = "other"


class ReadingState(StrEnum):
    STANDING = "standing"  # for a rule
    WITHDRAWN = "withdrawn"
    OPEN = "open"  # for the task that an order opens
    DONE = "done"
    DROPPED = "dropped"


class RuleScope(StrEnum):
    GLOBAL = "global"
    REPOSITORY = "repository"


TASK_STATES = (ReadingState.OPEN, ReadingState.DONE, ReadingState.DROPPED)
_INITIAL_STATE_BY_KIND = {MessageKind.RULE: ReadingState.STANDING, MessageKind.ORDER: ReadingState.OPEN}


def get_session_key(session: str) -> str:
    """Returns the session's storage key, without any harness-specific prefix."""
    return session.rpartition("_")[2] or session


def is_same_session(first_session: str, second_session: str) -> bool:
    return (
        first_session == second_session
        or first_session == get_session_key(second_session)
        or second_session == get_session_key(first_session)
    )


@frozen
class LedgerMessage:
    session: str
    number: int  # among the operator's messages in that session: an entry's `ordinal`
    at: str | None
    text: str
    cwd: str | None = None


@frozen(kw_only=True)
class Reading:
    session: str
    number: int
    said_at: str | None  # with `number`, links the reading to its message
    title: str
    kind: MessageKind
    reader: str
    read_at: str
    state: ReadingState | None
    state_by: str | None = None
    state_at: str | None = None
    scope: RuleScope | None = None  # for a rule; None in a new reading that specifies no scope
    repository: Repository | None = None


@frozen
class Rule:
    session: str
    number: int
    at: str | None
    text: str
    reader: str
    cwd: str | None
    scope: RuleScope = RuleScope.GLOBAL
    repository: Repository | None = None  # None if stated outside a repository, or stored before format 3


def sort_oldest_first(rules: Iterable[Rule]) -> list[Rule]:
    """Preserves the order of each session's rules, even if the clock was set back between them."""
    latest_by_session: dict[str, float] = {}

    def get_sort_key(rule: Rule) -> float:
        timestamp = parse_timestamp_or_none(rule.at) or 0.0
        latest_by_session[rule.session] = max(latest_by_session.get(rule.session, 0.0), timestamp)
        return latest_by_session[rule.session]

    return sorted(sorted(rules, key=lambda entry: (entry.session, entry.number)), key=get_sort_key)


def _build_title(message: LedgerMessage) -> str:
    return escape_control_characters(truncate_to_line(message.text))


def build_reading(
    message: LedgerMessage, kind: MessageKind, reader: str, now: str, scope: RuleScope | None = None
) -> Reading:
    return Reading(
        session=message.session,
        number=message.number,
        said_at=message.at,
        title=_build_title(message),
        kind=kind,
        reader=reader,
        read_at=now,
        state=_INITIAL_STATE_BY_KIND.get(kind),
        scope=scope,
    )


def assign_scope(
    new_reading: Reading, origin: Repository | None, old_reading: Reading | None = None
) -> Reading:
    """A rule without a scope inherits that of `old_reading`, or else is scoped to `origin`."""
    if new_reading.kind is not MessageKind.RULE:
        return new_reading
    if new_reading.scope:
        return evolve(new_reading, repository=new_reading.repository or origin)
    if old_reading and old_reading.scope:
        return evolve(new_reading, scope=old_reading.scope, repository=old_reading.repository)
    return evolve(new_reading, scope=RuleScope.REPOSITORY if origin else RuleScope.GLOBAL, repository=origin)


def revise_reading(old_reading: Reading | None, new_reading: Reading, origin: Repository | None) -> Reading:
    """Returns the effective reading after the operator or the receiving session submits `new_reading`."""
    is_rescoped = bool(
        old_reading
        and new_reading.scope
        and (new_reading.scope is not old_reading.scope or new_reading.reader == OPERATOR)
    )
    new_reading = assign_scope(new_reading, origin, old_reading)
    if old_reading is None:
        return new_reading
    if new_reading.reader != OPERATOR:
        description = f"message {old_reading.number} of {old_reading.session}"
        if old_reading.state is ReadingState.WITHDRAWN:
            raise Refusal(
                f"the operator withdrew {description} as a rule, and only the operator can reclassify it"
            )
        if old_reading.kind is not new_reading.kind and old_reading.kind is MessageKind.RULE:
            raise Refusal(f"{description} is a standing rule, and only the operator can withdraw it")
        if old_reading.kind is not new_reading.kind and old_reading.reader == OPERATOR:
            raise Refusal(
                f"the operator read {description} as {old_reading.kind}, "
                "and only the operator can change that"
            )
        if is_rescoped and old_reading.reader == OPERATOR:
            raise Refusal(f"the operator gave {description} its scope, and only the operator can change that")
    is_unchanged = (
        old_reading.kind is new_reading.kind
        and old_reading.state is not ReadingState.WITHDRAWN
        and not is_rescoped
    )
    return old_reading if is_unchanged else new_reading


def change_reading_state(reading: Reading, state: ReadingState, author: str, now: str) -> Reading:
    """Ends or reopens a task, or withdraws a rule."""
    expected_kind = MessageKind.ORDER if state in TASK_STATES else MessageKind.RULE
    if reading.kind is not expected_kind:
        address = f"{quote_identifier(reading.session)} {reading.number}"
        hint = {
            MessageKind.RULE: f"`oko tasks withdraw {address}` ends a rule",
            MessageKind.ORDER: f"`oko tasks state {address} dropped` ends a task",
        }.get(reading.kind, f"`oko tasks kind {address} {expected_kind}` changes that")
        raise Refusal(
            f"message {reading.number} of {reading.session} was read as {reading.kind}, "
            f"not {expected_kind}; {hint}"
        )
    return reading if reading.state is state else evolve(reading, state=state, state_by=author, state_at=now)


def describe_mismatch(
    number: int, timestamp: str | None, live_message: LedgerMessage | None, text: str | None = None
) -> str | None:
    """Describes how the transcript differs from the ledger's message `number`; None if they match."""
    stored_description = f"the ledger has message {number} at {timestamp or 'no time'}"
    if live_message is None:
        return f"{stored_description}, and the transcript has no operator message {number}"
    if live_message.at != timestamp:
        return f"{stored_description}, and the transcript has it at {live_message.at or 'no time'}"
    if text not in (None, live_message.text):
        return f"{stored_description}, and the transcript has different text there"
    return None


def build_unreconciled_error(session: str, cause: str) -> Refusal:
    return Refusal(
        f"unreconciled: {cause}; `oko tasks sweep --session {quote_identifier(session)} --reconcile` "
        "updates the ledger from the transcript"
    )


def renumber_readings(
    readings: Iterable[Reading],
    stored_messages: Mapping[int, LedgerMessage],
    live_messages: Sequence[LedgerMessage],
) -> tuple[list[Reading], list[Reading]]:
    """Returns the readings renumbered to match `live_messages`, and those whose text is no longer in it."""
    unmatched_by_text: dict[str, list[LedgerMessage]] = {}
    for message in live_messages:
        unmatched_by_text.setdefault(message.text, []).append(message)
    text_by_time_and_title = {(message.at, _build_title(message)): message.text for message in live_messages}
    pending_readings, renumbered_readings = list(readings), []
    # The same text may occur twice, so readings with an unchanged timestamp are matched first.
    for match_timestamp in (True, False):
        unmatched_readings = []
        for reading in pending_readings:
            if stored_message := stored_messages.get(reading.number):
                text = stored_message.text
            else:
                text = text_by_time_and_title.get((reading.said_at, reading.title), "")
            candidates = unmatched_by_text.get(text, [])
            for candidate in candidates:
                if not match_timestamp or candidate.at == reading.said_at:
                    candidates.remove(candidate)
                    renumbered_readings.append(evolve(reading, number=candidate.number, said_at=candidate.at))
                    break
            else:
                unmatched_readings.append(reading)
        pending_readings = unmatched_readings
    return renumbered_readings, pending_readings


def build_read_failure_error(failures: Mapping[str, str], outcome: str) -> Refusal:
    """Returns one refusal that lists every failed session with its cause."""
    count_text = f"{len(failures)} session{'s' * (len(failures) > 1)}"
    causes = "".join(f"\n  session {session}: {cause}" for session, cause in sorted(failures.items()))
    return Refusal(f"{outcome}, since {count_text} could not be read:{causes}")
