"""The standing rules. A read is complete or fails."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from attrs import frozen

from oko.core.errors import Refusal
from oko.core.ledger.records import (
    LedgerMessage,
    Rule,
    RuleScope,
    build_read_failure_error,
    build_unreconciled_error,
    describe_mismatch,
    get_session_key,
    sort_oldest_first,
)
from oko.core.ledger.reports import StandingRules
from oko.io.ledger import messages
from oko.io.ledger.database import Ledger, LedgerTransaction
from oko.io.ledger.engines import Row
from oko.io.ledger.origins import decode_repository
from oko.io.ledger.parallel_reads import read_in_parallel
from oko.io.system.repository import (
    build_repository_filter,
    find_repository_root,
    select_matching_repositories,
)

NO_RULES_MESSAGE = "no rule is printed"

_RULE_WHERE = "kind = 'rule' AND state = 'standing'"
_SELECT_MESSAGES = f"""SELECT {messages.MESSAGE_COLUMNS} FROM oko_messages WHERE session_key = :key
                AND number IN (SELECT number FROM oko_readings WHERE {_RULE_WHERE} AND session_key = :key)"""


@frozen
class RuleSet:
    """The rules of every repository."""

    rules: Sequence[Rule] = ()
    unstored: Sequence[Rule] = ()  # without their text

    def select_rules(self, directory: str | None = None, *, is_local_only: bool = False) -> StandingRules:
        """The rules for `directory`, or all. `is_local_only` omits other repositories' global rules."""
        rules, unstored_rules = list(self.rules), self.unstored
        if directory is not None:
            is_local = build_origin_filter(directory, (*rules, *unstored_rules))
            rules = [
                rule
                for rule in rules
                if is_local(rule) or (rule.scope is RuleScope.GLOBAL and not is_local_only)
            ]
            unstored_rules = [
                rule for rule in unstored_rules if is_local(rule) or rule.scope is RuleScope.GLOBAL
            ]
        return StandingRules(rules, sorted({rule.session for rule in unstored_rules}))


def build_origin_filter(directory: str, rules: Iterable[Rule]) -> Callable[[Rule], bool]:
    """A predicate: is a rule from the repository of `directory`? Uses its cwd if it records none."""
    matching_repositories = select_matching_repositories(
        directory, (rule.repository for rule in rules if rule.repository)
    )
    repository_filter = build_repository_filter(find_repository_root(directory))
    return lambda rule: (
        rule.repository in matching_repositories if rule.repository else repository_filter(rule.cwd)
    )


class _ReadingRow(NamedTuple):
    number: int
    said_at: str | None
    reader: str
    scope: str
    repository: str | None


class _SessionRules(NamedTuple):
    session: str
    readings: list[_ReadingRow]
    mismatches: list[str]
    rows: list[Row] | Refusal
    own_machine: str

    def decode_messages(self) -> dict[int, LedgerMessage]:
        self._require_no_mismatch(self.mismatches)
        if isinstance(self.rows, Refusal):
            raise self.rows
        for reading in self.readings:
            is_numbered = type(reading.number) is int and reading.number >= 1
            scope = reading.scope
            is_scoped = scope == RuleScope.GLOBAL or (scope in RuleScope and reading.repository)
            if not (is_numbered and is_scoped and type(reading.reader) is str):
                raise Refusal(f"its stored reading is malformed: {tuple(reading)!r:.200}")
        decoded_messages = (messages.decode_message(self.session, row) for row in self.rows)
        return {message.number: message for message in decoded_messages}

    def merge_live_messages(
        self, stored_messages: Mapping[int, LedgerMessage], live_messages: Sequence[LedgerMessage]
    ) -> dict[int, LedgerMessage]:
        live_by_number = {message.number: message for message in live_messages}
        unstored_readings = (reading for reading in self.readings if reading.number not in stored_messages)
        reasons = (
            describe_mismatch(row.number, row.said_at, live_by_number.get(row.number))
            for row in unstored_readings
        )
        self._require_no_mismatch(list(filter(None, reasons)))
        return {**live_by_number, **stored_messages}

    def build_rules(self, messages_by_number: Mapping[int, LedgerMessage]) -> Iterator[Rule]:
        for number, said_at, reader, scope, encoded_repository in self.readings:
            message = messages_by_number.get(number) or LedgerMessage(self.session, number, said_at, "")
            repository = decode_repository(encoded_repository, self.own_machine)
            session, timestamp, text, cwd = message.session, message.at, message.text, message.cwd
            yield Rule(session, number, timestamp, text, reader, cwd, RuleScope(scope), repository)

    def _require_no_mismatch(self, reasons: Sequence[str]) -> None:
        if reasons:
            raise build_unreconciled_error(self.session, messages.summarize_mismatches(reasons))


def read_standing_rules(
    ledger: Ledger,
    sessions: Collection[str] | None = None,
    read_live_messages: Callable[[str], Sequence[LedgerMessage]] | None = None,
    errors_by_session: Mapping[str, str] | None = None,
) -> RuleSet:
    """The rules of `sessions`, or of all. `read_live_messages` runs only for a session with an unstored rule.

    All failures, including those in `errors_by_session`, are raised as one refusal that lists each session.
    """
    rules_by_session = ledger.read(_read_session_rules, sessions) if ledger.exists() else {}
    stored_by_session, failures = read_in_parallel(
        "reading stored messages",
        rules_by_session,
        lambda session: rules_by_session[session].decode_messages(),
    )
    if read_live_messages:
        live_by_session, read_errors = read_in_parallel(
            "reading a live transcript",
            [
                session
                for session in stored_by_session
                if len(stored_by_session[session]) < len(rules_by_session[session].readings)
            ],
            lambda session: rules_by_session[session].merge_live_messages(
                stored_by_session[session], read_live_messages(session)
            ),
        )
        stored_by_session, failures = stored_by_session | live_by_session, failures | read_errors
    rules: list[Rule] = []
    for session, messages_by_number in stored_by_session.items():
        try:
            rules += rules_by_session[session].build_rules(messages_by_number)
        except Refusal as refusal:
            failures[session] = str(refusal)
    if failures := {**(errors_by_session or {}), **failures}:
        raise build_read_failure_error(failures, NO_RULES_MESSAGE)
    return RuleSet(
        sort_oldest_first(rule for rule in rules if rule.text), [rule for rule in rules if not rule.text]
    )


def _read_session_rules(db: LedgerTransaction, sessions: Collection[str] | None) -> dict[str, _SessionRules]:
    """Selects the readings of kind rule, then runs one indexed query for each of their sessions."""
    (reading_rows,) = db.fetch_batch_or_errors(
        f"SELECT session_key, session, {', '.join(_ReadingRow._fields)} FROM oko_readings "
        f"WHERE {_RULE_WHERE}",
        [{}],
    )
    if isinstance(reading_rows, Refusal):
        raise Refusal(f"{NO_RULES_MESSAGE}, since no set of rule readings came back: {reading_rows}")
    keys = None if sessions is None else set(map(get_session_key, sessions))
    sessions_by_key: dict[str, str] = {}
    readings: dict[str, list[_ReadingRow]] = {}
    for key, session, *reading in reading_rows:
        if keys is None or key in keys:
            sessions_by_key[key] = session
            readings.setdefault(key, []).append(_ReadingRow(*reading))
    mismatches: dict[str, list[str]] = {}
    for key, reason in db.fetch_rows(
        f"""SELECT session_key, cause FROM oko_mismatches
            WHERE session_key IN (SELECT session_key FROM oko_readings WHERE {_RULE_WHERE}) ORDER BY number"""
    ):
        mismatches.setdefault(key, []).append(reason)
    row_sets = db.fetch_batch_or_errors(_SELECT_MESSAGES, [{"key": key} for key in sessions_by_key])
    return {
        session: _SessionRules(session, readings[key], mismatches.get(key, []), rows, db.machine)
        for (key, session), rows in zip(sessions_by_key.items(), row_sets, strict=True)
    }
