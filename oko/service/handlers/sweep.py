"""Handlers that populate the ledger: from the transcripts, by the model, and from the local ledger."""

import math
from collections import Counter
from itertools import takewhile

from attrs import frozen

from oko.actors.ledger.classifier import BatchClassifier
from oko.actors.ledger.client import LedgerClient
from oko.actors.ledger.open_task_cache import OpenTaskLoader
from oko.actors.ledger.sweeper import Sweeper
from oko.actors.model import ModelActor
from oko.actors.runtime import Ref
from oko.actors.runtime.synchronization import run_concurrently
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog, Transcripts
from oko.api.ledger_scope import LedgerRequest, LedgerScopeRequest
from oko.api.sweep import ClassifyRequest, ClassifyResponse, SweepOperations, SweepRequest, SweepResponse
from oko.core.entries import ReadError
from oko.core.errors import Refusal, UsageError
from oko.core.ledger.records import LedgerMessage, MessageKind
from oko.core.ledger.reports import CopyResult, LedgerStatus
from oko.core.model import ModelNotConfiguredError
from oko.io.ledger import ledger_copy, messages, readings
from oko.io.ledger.engines import LedgerUnavailableError
from oko.io.ledger.status import read_ledger_status
from oko.service.context import RequestContext
from oko.service.handlers.ledger_scope import LedgerResolver
from oko.service.registry import handles

_MAX_CONCURRENCY = 4
_BATCH_MESSAGE_COUNT = 2000  # messages held in memory for the model at a time


@frozen
class SweepHandlers:
    _fleet: FleetState
    _transcripts: Transcripts
    _model: Ref[ModelActor]
    _open_tasks: OpenTaskLoader
    _sweeper: Ref[Sweeper]
    _ledger: LedgerClient
    _batch_classifier: BatchClassifier
    _ledger_resolver: LedgerResolver

    @handles(SweepOperations.sweep)
    async def sweep_sessions(self, context: RequestContext, request: SweepRequest) -> SweepResponse:
        """Stores the operator's messages, and calls no model.

        The default scope is the live sessions, and those that have a role or a reading.
        """
        response = SweepResponse()
        request.validate_scope("oko tasks sweep", is_required=False)
        if request.reconcile and not context.caller.is_operator:
            raise context.build_forbidden_error("reconcile the ledger, which can end a rule")
        await self._ledger_resolver.prepare_request(request)
        sessions, failures = await self._ledger_resolver.resolve_sessions(request.sessions)
        if not request.sessions:
            sessions = await self._list_scope_sessions(request)
        if not context.caller.is_operator:
            sessions = await self._filter_permitted_sessions(
                context, sessions, are_sessions_explicit=bool(request.sessions)
            )
        unchanged_results = {}
        if not (request.reconcile or request.sessions):
            unchanged_results = await self._sweeper.ask(Sweeper.find_unchanged_sessions, sessions)
        ledger_errors: list[LedgerUnavailableError] = []

        async def sweep_session(session: str) -> None:
            if not self._transcripts.inventory.list_sources(session):  # a missing transcript is no mismatch
                if request.reconcile:
                    await self._ledger.write(messages.delete_mismatches, session)
                if request.sessions:
                    response.unread.append(ReadError(session, "no transcript of it is on this machine"))
                return
            result = unchanged_results.get(session) or await self._sweeper.ask(
                Sweeper.sweep_session, session, request.reconcile
            )
            response.sessions += 1
            response.stored += result.stored
            response.lost += result.orphaned_readings
            response.unread += result.read_errors
            if result.unattributed_count:
                response.unattributed[session] = result.unattributed_count

        async def try_sweep_session(session: str) -> None:
            try:
                await sweep_session(session)
            except LedgerUnavailableError as error:
                ledger_errors.append(error)
            except Refusal as refusal:
                failures[session] = str(refusal)

        await run_concurrently(
            try_sweep_session, takewhile(lambda _: not ledger_errors, sessions), _MAX_CONCURRENCY
        )
        if ledger_errors:
            raise ledger_errors[0]
        response.failed = [ReadError(*failure) for failure in sorted(failures.items())]
        response.unread += await self._transcripts.catalog.ask(Catalog.list_scan_errors)
        swept_sessions = [session for session in sessions if session not in failures]
        response.waiting = await self._ledger.read({}, messages.count_unread_messages, swept_sessions)
        can_classify = response.waiting and context.caller.is_operator
        if can_classify and (settings := await self._model.ask(ModelActor.get_settings)):
            response.model = str(settings)
        if request.reconcile:
            await self._invalidate_caches()
        return response

    @handles(SweepOperations.read)
    async def classify_messages(self, context: RequestContext, request: ClassifyRequest) -> ClassifyResponse:
        """Sends stored messages that have no reading to the model, regardless of age or session."""
        response = ClassifyResponse()
        kinds = Counter[str]()
        self._ledger_resolver.check_database(request)
        if not all(0 < count < 2**62 for count in request.waiting.values()):
            raise UsageError("tasks.read takes a count above 0 for each session")
        if await self._model.ask(ModelActor.get_settings) is None:
            raise ModelNotConfiguredError
        batch: list[LedgerMessage] = []
        for position, (session, count) in enumerate(request.waiting.items(), 1):
            batch += await self._ledger.read(
                list[LedgerMessage](), messages.list_unread_messages, session, count
            )
            if len(batch) < _BATCH_MESSAGE_COUNT and position < len(request.waiting):
                continue
            result, batch = await self._batch_classifier.classify_messages(batch, is_background=False), []
            kinds.update(reading.kind.value for reading in result.readings)
            response.rules += (reading for reading in result.readings if reading.kind is MessageKind.RULE)
            await self._sweeper.ask(
                Sweeper.track_sessions, list({reading.session for reading in result.readings})
            )
            if result.failures:
                response.failures = list(dict.fromkeys(result.failures))
                break
        response.read, response.kinds = kinds.total(), dict(kinds)
        return response

    @handles(SweepOperations.status)
    async def get_status(self, context: RequestContext, request: LedgerRequest) -> LedgerStatus:
        self._ledger_resolver.check_database(request)
        return await self._ledger.run_job(read_ledger_status)

    @handles(SweepOperations.copy)
    async def copy_ledger(self, context: RequestContext, request: LedgerRequest) -> CopyResult:
        self._ledger_resolver.check_database(request)
        result = await self._ledger.run_job(ledger_copy.copy_ledger, math.inf)
        await self._invalidate_caches()
        return result

    async def _invalidate_caches(self) -> None:
        await self._sweeper.ask(Sweeper.reset_progress)
        await self._open_tasks.invalidate_tasks()

    async def _list_scope_sessions(self, scope: LedgerScopeRequest) -> list[str]:
        if scope.all:
            return sorted(self._transcripts.inventory.sessions)
        sessions = self._ledger_resolver.list_live_sessions(scope.hours)
        return sorted(sessions if scope.open else sessions | await self._list_followed_sessions())

    async def _list_followed_sessions(self) -> set[str]:
        sessions_with_readings = await self._ledger.read(
            set[str](), readings.list_local_sessions_with_readings
        )
        return {*self._fleet.roles, *sessions_with_readings}.difference(self._fleet.list_remote_executors())

    async def _filter_permitted_sessions(
        self, context: RequestContext, sessions: list[str], *, are_sessions_explicit: bool
    ) -> list[str]:
        """A sweep may upload messages, so a session sweeps only itself and the followed sessions."""
        followed_sessions = await self._list_followed_sessions()
        allowed_sessions = [
            session
            for session in sessions
            if session in followed_sessions or context.matches_caller_history(session)
        ]
        if are_sessions_explicit and allowed_sessions != sessions:
            raise context.build_forbidden_error("sweep another session that has neither a role nor a reading")
        return allowed_sessions
