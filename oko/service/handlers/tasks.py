"""Handlers that read the ledger, and set one message's kind or state."""

import os
import secrets
import time

from attrs import evolve, frozen

from oko.actors.ledger.client import LedgerClient
from oko.actors.ledger.open_task_cache import OpenTaskLoader
from oko.actors.ledger.sweeper import Sweeper
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Transcripts
from oko.actors.transcripts.tailer import READ_TIMEOUT_SECONDS
from oko.api.tasks import (
    AddRuleRequest,
    LedgerMessageRequest,
    ListRulesRequest,
    MappedMessage,
    MapSessionsRequest,
    MapSessionsResponse,
    SessionMap,
    SetKindRequest,
    SetKindResponse,
    SetTaskStateRequest,
    TasksOperations,
)
from oko.core.callers import OPERATOR
from oko.core.entries import ReadError, escape_surrogates
from oko.core.errors import Refusal, UsageError
from oko.core.ledger.added_rules import ADDED_RULE_NUMBER, ADDED_RULE_PREFIX
from oko.core.ledger.records import (
    TASK_STATES,
    LedgerMessage,
    MessageKind,
    Reading,
    Rule,
    RuleScope,
    build_read_failure_error,
    build_reading,
    is_same_session,
)
from oko.core.ledger.reports import StandingRules, WithdrawnRule
from oko.core.limits import MAX_RULE_CHARACTERS
from oko.core.shell import quote_identifier
from oko.core.times import format_time
from oko.io.ledger import messages, readings
from oko.io.ledger.engines import LedgerUnavailableError
from oko.io.ledger.rules import read_standing_rules
from oko.io.system.home import Home
from oko.io.system.repository import identify_repository, require_repository_root
from oko.io.transcripts.operator_messages import ReceivedMessageReader, extract_operator_messages
from oko.service.context import RequestContext
from oko.service.handlers.ledger_scope import LedgerResolver
from oko.service.handlers.work_reports import WorkReportWriter
from oko.service.registry import handles
from oko.service.resolver import UnknownSessionError

_READING_FIELDS = ("kind", "reader", "state", "state_by", "state_at", "scope")


@frozen
class TasksHandlers:
    _home: Home
    _fleet: FleetState
    _transcripts: Transcripts
    _open_tasks: OpenTaskLoader
    _sweeper: Ref[Sweeper]
    _ledger: LedgerClient
    _ledger_resolver: LedgerResolver
    _work_reports: WorkReportWriter
    _always_sweeps: bool  # whether `tasks.kind` sweeps without `request.sweep`

    @handles(TasksOperations.rules)
    async def list_rules(self, context: RequestContext, request: ListRulesRequest) -> StandingRules:
        """The operator's standing rules, oldest first: all of those in scope, or a refusal."""
        request.validate_scope("oko tasks rules", is_required=True)
        if request.here:
            require_repository_root(request.here)
        directory, is_local_only = request.here or request.applicable, bool(request.here)
        if request.all:
            self._ledger_resolver.check_database(request)
            rules = await self._ledger.run_job(read_standing_rules)
            return rules.select_rules(directory, is_local_only=is_local_only)
        await self._ledger_resolver.prepare_request(request)
        sessions, failures = await self._ledger_resolver.resolve_sessions(
            request.sessions, require_full_id=True
        )
        scope = self._ledger_resolver.list_live_sessions(request.hours) if request.open else sessions
        sources = {session: self._transcripts.inventory.list_sources(session) for session in scope}

        def read_transcript_messages(session: str) -> list[LedgerMessage]:
            operator_messages = extract_operator_messages(
                self._home, ReceivedMessageReader(session).read_sources(sources.get(session, ()))
            )
            # Only the messages that have a reading are used.
            return operator_messages.messages + operator_messages.unverified_messages

        rules = await self._ledger.run_job(
            lambda ledger: read_standing_rules(ledger, sources, read_transcript_messages, failures),
            READ_TIMEOUT_SECONDS,
        )
        return rules.select_rules(directory, is_local_only=is_local_only)

    @handles(TasksOperations.add_rule)
    async def add_rule(self, context: RequestContext, request: AddRuleRequest) -> Rule:
        """Stores a standing rule that no session received as a message."""
        text = escape_surrogates(request.text.strip())
        if not 0 < len(text) <= MAX_RULE_CHARACTERS:
            raise UsageError(f"a rule's text is 1 to {MAX_RULE_CHARACTERS:,} characters; got {len(text):,}")
        if not os.path.isabs(request.cwd) or "\0" in request.cwd:
            raise UsageError(f"tasks.add_rule takes an absolute cwd; got {request.cwd!r:.200}")
        self._ledger_resolver.check_database(request)
        session, now = ADDED_RULE_PREFIX + secrets.token_hex(4), format_time(time.time())
        message = LedgerMessage(session, ADDED_RULE_NUMBER, now, text, escape_surrogates(request.cwd))
        scope = RuleScope.GLOBAL if request.global_ else None
        reading, _ = await self._ledger.write(
            readings.record_reading,
            build_reading(message, MessageKind.RULE, OPERATOR, now, scope),
            message,
        )
        assert reading.scope
        return Rule(
            session, message.number, now, text, OPERATOR, message.cwd, reading.scope, reading.repository
        )

    @handles(TasksOperations.map)
    async def map_sessions(self, context: RequestContext, request: MapSessionsRequest) -> MapSessionsResponse:
        """Each session's operator messages, with their readings and tasks. It stores nothing."""
        if not request.sessions:
            raise UsageError("oko tasks map requires --session <id>")
        await self._ledger_resolver.prepare_request(request)
        sessions, failures = await self._ledger_resolver.resolve_sessions(request.sessions)
        response = MapSessionsResponse([], [])
        for session in sessions:
            try:
                response.sessions.append(await self._map_session(session, response.unread))
            except LedgerUnavailableError:
                raise
            except Refusal as refusal:
                failures[session] = str(refusal)
        if failures:
            raise build_read_failure_error(failures, "no map is printed")
        return response

    @handles(TasksOperations.kind)
    async def set_kind(self, context: RequestContext, request: SetKindRequest) -> SetKindResponse:
        """Records a message's kind, as classified by the operator or by the session that received it."""
        _check_number(request.number)
        scope = _get_requested_scope(request)
        await self._ledger_resolver.prepare_request(request)
        session = await self._ledger_resolver.resolve_session(request.session)
        reader = await self._resolve_reader(context, request.by, session)
        message = await self._find_message(session, request.number, reader)
        new_reading = build_reading(message, request.kind, reader, format_time(time.time()), scope)
        if request.here:
            if reader != OPERATOR:
                raise Refusal("only the operator can choose a rule's repository with --here")
            require_repository_root(request.here)
            new_reading = evolve(new_reading, repository=identify_repository(request.here))
        async with self._work_reports.report_ended_tasks(context):
            reading, is_new = await self._ledger.write(readings.record_reading, new_reading, message)
            await self._sweeper.ask(Sweeper.track_sessions, [session])
            await self._open_tasks.invalidate_tasks()
        if is_new and (self._always_sweeps or request.sweep):
            try:
                await self._sweeper.ask(Sweeper.sweep_session, session)
            except Refusal as refusal:
                raise Refusal(
                    f"the reading is recorded, but session {self._fleet.get_label(session)} "
                    f"was not swept: {refusal}"
                ) from None
        return SetKindResponse(reading, stored=True)

    @handles(TasksOperations.state)
    async def set_task_state(self, context: RequestContext, request: SetTaskStateRequest) -> Reading:
        """Ends or reopens a task. A session may do so for itself and for the sessions that it controls."""
        if request.state not in TASK_STATES:
            raise UsageError("a task's state is open, done or dropped; `oko tasks withdraw` ends a rule")
        session = await self._resolve_message_session(request)
        open_tasks = self._fleet.open_tasks.items()
        holder = next(
            (key for key, tasks in open_tasks for task in tasks if task.session == session), session
        )
        if not context.matches_caller_history(session):
            context.require_self_or_control(holder)
        caller_name, now = context.caller.name, format_time(time.time())
        async with self._work_reports.report_ended_tasks(context):
            reading = await self._ledger.write(
                readings.set_reading_state, session, request.number, request.state, caller_name, now
            )
            await self._open_tasks.invalidate_tasks()
        return reading

    @handles(TasksOperations.withdraw)
    async def withdraw_rule(self, context: RequestContext, request: LedgerMessageRequest) -> WithdrawnRule:
        """Ends a standing rule and its duplicates in the same repository. Its records are retained."""
        session, now = await self._resolve_message_session(request), format_time(time.time())
        return await self._ledger.write(
            readings.withdraw_rule, session, request.number, context.caller.name, now
        )

    async def _map_session(self, session: str, read_errors: list[ReadError]) -> SessionMap:
        stored_messages, stored_readings = await self._ledger.read(
            (list[LedgerMessage](), list[Reading]()), readings.read_reconciled_session, session
        )
        rows = {message.number: _map_message(message, is_stored=True) for message in stored_messages}
        if self._transcripts.inventory.list_sources(session):
            try:
                operator_messages = await self._sweeper.ask(Sweeper.read_operator_messages, session)
            except Refusal as refusal:
                read_errors.append(ReadError(session, str(refusal)))
            else:
                read_errors += operator_messages.read_errors
                for message in operator_messages.messages:
                    rows.setdefault(message.number, _map_message(message, is_stored=False))
        for reading in stored_readings:
            placeholder = MappedMessage(
                number=reading.number, at=reading.said_at, text=reading.title, stored=False
            )
            fields = {name: getattr(reading, name) for name in _READING_FIELDS}
            rows[reading.number] = evolve(rows.get(reading.number, placeholder), **fields)
        return SessionMap(session, [rows[number] for number in sorted(rows)])

    async def _resolve_reader(self, context: RequestContext, raw_name: str | None, session: str) -> str:
        is_operator = context.caller.is_operator
        if not (is_operator or context.matches_caller_history(session)):
            raise context.build_forbidden_error(
                f"read a message of {self._fleet.get_label(session)}, but only its own"
            )
        if raw_name is None:
            return OPERATOR if is_operator else session
        if raw_name.strip().lower() == OPERATOR:
            if not is_operator:
                raise context.build_forbidden_error(
                    f"record a reading in the operator's name, but only with --by {session}"
                )
            return OPERATOR
        try:
            named_session = await self._ledger_resolver.resolve_session(raw_name)
        except UnknownSessionError:
            named_session = raw_name
        if not (is_same_session(named_session, session) or named_session == context.caller.session):
            raise Refusal(
                f"--by is operator, or the session that received the message, {session}; got {raw_name}"
            )
        return session

    async def _find_message(self, session: str, number: int | None, reader: str) -> LedgerMessage:
        """Reads the transcript, or the ledger if the transcript was deleted or is on another machine."""
        hint = f"`oko tasks map --session {quote_identifier(session)}` shows the operator's messages"
        label = self._fleet.get_label(session)
        is_transcript_missing = number and not self._transcripts.inventory.list_sources(session)
        if is_transcript_missing and (
            stored_message := await self._ledger.read(
                None, messages.find_stored_message, session, number or 0
            )
        ):
            return stored_message
        operator_messages = await self._sweeper.ask(Sweeper.read_operator_messages, session)
        if (number := number or operator_messages.newest_ordinal) is None:
            raise Refusal(f"the newest message of {label} is not the operator's, so it has no kind; {hint}")
        if number in operator_messages.withheld:
            raise Refusal(
                f"message {number} of {label} does not count as the operator's: "
                f"{operator_messages.withheld[number]}"
            )
        for message in operator_messages.messages:
            if message.number == number:
                return message
        if unverified_messages := [
            message for message in operator_messages.unverified_messages if message.number == number
        ]:
            if reader == OPERATOR or number in await self._ledger.read({}, messages.read_times, session):
                return unverified_messages[0]
            raise Refusal(
                f"message {number} of {label} may be the prompt of a headless run: its transcript does not "
                "show that a person typed it, so only the operator can give it a kind. After `oko hooks "
                "install`, typed prompts are marked"
            )
        raise Refusal(f"session {label} has no operator message {number}; {hint}")

    async def _resolve_message_session(self, request: LedgerMessageRequest) -> str:
        _check_number(request.number)
        await self._ledger_resolver.prepare_request(request)
        return await self._ledger_resolver.resolve_session(request.session)


def _map_message(message: LedgerMessage, *, is_stored: bool) -> MappedMessage:
    return MappedMessage(number=message.number, at=message.at, text=message.text, stored=is_stored)


def _get_requested_scope(request: SetKindRequest) -> RuleScope | None:
    if request.global_ and request.here:
        raise UsageError("oko tasks kind takes only one of --global and --here")
    scope = RuleScope.GLOBAL if request.global_ else RuleScope.REPOSITORY if request.here else None
    if scope and request.kind is not MessageKind.RULE:
        raise UsageError(f"--global and --here go with the kind rule; got {request.kind}")
    return scope


def _check_number(number: int | None) -> None:
    if number is not None and not 0 < number < 2**62:
        raise UsageError(f"the operator's messages are numbered from 1; got {number!s:.40}")
