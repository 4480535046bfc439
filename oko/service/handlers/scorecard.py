"""Handlers that show standings, charge compiler errors, and attribute unresolved charges."""

import os
import time
from collections.abc import Sequence

import trio
from attrs import asdict, astuple, frozen

from oko.actors.governance.attribution import Attributor
from oko.actors.governance.send_validation import load_levels
from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog, Transcripts
from oko.api.scorecard import (
    ChargeRequest,
    ChargeResponse,
    GetStandingRequest,
    GetStandingResponse,
    ModelStanding,
    ResolveChargeRequest,
    ResolveChargeResponse,
    Scorecard,
    SessionStanding,
    UnchargedError,
)
from oko.core.errors import Refusal, UsageError
from oko.core.governance.compilers import CompilerError, parse_compiler_errors
from oko.core.governance.standing import (
    ZERO_COUNTS,
    ScorecardEntry,
    StandingCounts,
    StandingLevels,
    build_absent_error,
)
from oko.core.times import format_time
from oko.io.registers import scorecard
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.registry import handles
from oko.service.resolver import SessionResolver


@frozen
class ScorecardHandlers:
    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _transcripts: Transcripts
    _resolver: SessionResolver
    _attributor: Attributor

    @handles(Scorecard.standing)
    async def get_standing(self, context: RequestContext, request: GetStandingRequest) -> GetStandingResponse:
        """Returns the standing of every executor, and of every session that has a scorecard entry."""
        if request.session and request.model:
            raise UsageError("oko scorecard standing takes --session or --model, not both")
        levels = load_levels(self._home)
        selected_session = await self._resolver.resolve_filter(request.session)
        counts_by_session, counts_by_model, unresolved_entries, entries = await self._store.read(
            scorecard.read_scorecard, selected_session
        )
        executors = [session for session, role in self._fleet.roles.items() if role.supervisor]
        candidates = {*entry.affected_sessions for entry in unresolved_entries}
        sessions = {selected_session} if selected_session else {*executors, *counts_by_session, *candidates}
        await self._transcripts.catalog.ask(
            Catalog.load_sessions, [selected_session] if selected_session else executors
        )
        if selected_session and not (
            selected_session in counts_by_session
            or selected_session in self._fleet.activity
            or self._fleet.find_remote_executor(selected_session)
            or self._fleet.get_terminal(selected_session)
        ):
            raise build_absent_error(selected_session)

        rows = [
            self._build_row(levels, session, counts_by_session.get(session, ZERO_COUNTS), unresolved_entries)
            for session in sessions
        ]
        rows.sort(key=lambda row: (-row.standing, row.name or "", row.session))
        counts_by_model = {row.model: ZERO_COUNTS for row in rows if row.model} | counts_by_model
        selected_model = (rows[0].model or "") if selected_session else request.model
        if selected_model is not None:
            all_models = ", ".join(sorted(counts_by_model)) or "none"
            counts_by_model = {
                key: counts
                for key, counts in counts_by_model.items()
                if key.lower() == selected_model.lower()
            }
            if request.model and not counts_by_model:
                raise Refusal(f"no model {selected_model} is on the scorecard; it has {all_models}")
            rows = [row for row in rows if selected_session or row.model in counts_by_model]
        models = [
            ModelStanding(model=model, **asdict(levels.build_standing(counts)))
            for model, counts in sorted(counts_by_model.items())
        ]
        unresolved_entries = [
            entry
            for entry in unresolved_entries
            if not selected_session or selected_session in entry.affected_sessions
        ]
        return GetStandingResponse(rows, models, unresolved_entries, entries)

    @handles(Scorecard.charge)
    async def charge_errors(self, context: RequestContext, request: ChargeRequest) -> ChargeResponse:
        """Forbidden to executors: output is easy to fabricate, and they would be charging their peers."""
        if (role := self._fleet.roles.get(context.caller.name)) and role.supervisor:
            raise context.build_forbidden_error("charge compiler errors, because it is an executor")
        if not os.path.isabs(request.repo):
            raise UsageError(f"scorecard.charge takes an absolute path as repo; got {request.repo}")
        errors = await trio.to_thread.run_sync(parse_compiler_errors, request.output)
        errors += (CompilerError(*astuple(reported_error)) for reported_error in request.errors)
        attributions, read_errors = await self._attributor.attribute_compiler_errors(request.repo, errors)
        claims = [attribution.claim for attribution in attributions if attribution.claim]
        recorder, now = context.caller.name, format_time(time.time())
        entries = iter(await self._store.write(scorecard.record_entries, claims, recorder, now))

        response = ChargeResponse(len(errors), read_errors)
        for error, attribution in zip(errors, attributions, strict=True):
            if attribution.claim and (entry := next(entries)):
                (response.unresolved if entry.trouble else response.charged).append(entry)
            else:
                reason = attribution.cause or "it was charged before"
                response.uncharged.append(UnchargedError(*error, reason))
        return response

    @handles(Scorecard.resolve)
    async def resolve_charge(
        self, context: RequestContext, request: ResolveChargeRequest
    ) -> ResolveChargeResponse:
        """A session may choose only among the sessions that it controls, which excludes itself."""
        if (request.session is not None) == request.nobody:
            raise UsageError("oko scorecard resolve takes one of --session <id> and --nobody")
        for candidate in (await self._store.read(scorecard.get_entry, request.id)).candidates:
            if not context.can_control(self._fleet.get_target(candidate)):
                raise context.build_forbidden_error(
                    f"resolve {request.id}, which concerns {self._fleet.get_label(candidate)}"
                )
        session = None if request.session is None else await self._resolver.resolve_session(request.session)
        entry = await self._store.write(scorecard.resolve_entry, request.id, session, context.caller.name)
        return ResolveChargeResponse(entry)

    def _build_row(
        self,
        levels: StandingLevels,
        session: str,
        counts: StandingCounts,
        unresolved_entries: Sequence[ScorecardEntry],
    ) -> SessionStanding:
        agent = self._fleet.build_agent(session)
        return SessionStanding(
            **asdict(levels.build_tone(session, counts)),
            name=agent.name,
            model=agent.model,
            opening=levels.get_level(counts).format_opening(counts),
            blocked=next(
                (entry.blocking_reason for entry in unresolved_entries if session in entry.affected_sessions),
                None,
            ),
        )
