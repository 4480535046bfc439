"""`work.progress` and `reflection.report`: the results of the sessions' work."""

import time
from collections import defaultdict

from attrs import frozen

from oko.actors.attention.policy import Policy
from oko.actors.attention.sign_recorder import SignRecorder
from oko.actors.ledger.open_task_cache import OpenTaskLoader
from oko.actors.registers import RoleRegister
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog, Transcripts
from oko.api.progress import (
    GetProgressRequest,
    GetProgressResponse,
    GetReflectionRequest,
    GetReflectionResponse,
    ModelProgress,
    ProgressOperations,
    Reflection,
    SessionProgress,
    TimeRangeRequest,
)
from oko.core.attention.progress import (
    RepairStatistics,
    compute_repair_statistics,
    compute_repair_times,
    compute_working_seconds,
    get_last_progress_time,
    is_history_truncated,
)
from oko.core.entries import ReadError
from oko.core.errors import Refusal, UsageError
from oko.core.governance.reflection import RoleHistory, SessionEvent, build_supervisor_records
from oko.core.times import format_time
from oko.core.transcripts.activity import Activity, list_unreadable_transcripts
from oko.io.registers import history
from oko.io.registers.roles import RoleFiles
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.handlers.dates import parse_date_parameter
from oko.service.registry import handles
from oko.service.resolver import SessionResolver

_DEFAULT_REFLECTION_HOURS = 7 * 24


async def _get_start_time(request: TimeRangeRequest, command: str, default_hours: float) -> float:
    if request.since is not None and request.hours is not None:
        raise UsageError(f"{command} takes --since or --hours, not both")
    if request.hours is not None and not request.hours > 0:
        raise UsageError(f"{command} --hours takes a number above 0; got {request.hours:g}")
    since_time = await parse_date_parameter(f"{command} --since", request.since)
    return max(
        time.time() - 3600 * (request.hours or default_hours) if since_time is None else since_time, 0.0
    )


@frozen
class ProgressHandlers:
    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _role_register: Ref[RoleRegister]
    _transcripts: Transcripts
    _resolver: SessionResolver
    _policy: Ref[Policy]
    _sign_recorder: Ref[SignRecorder]
    _open_tasks: OpenTaskLoader

    @handles(ProgressOperations.progress)
    async def get_progress(self, context: RequestContext, request: GetProgressRequest) -> GetProgressResponse:
        """Commits, claims and the repair norm, of each session and each model."""
        fleet = self._fleet
        declaration = await self._policy.ask(Policy.get_declaration)
        repair_norm = declaration.repair_norm
        since_time = await _get_start_time(request, "oko work progress", declaration.activity_hours)
        requested_session = await self._resolver.resolve_filter(request.session)
        activities, read_errors = await self._load_activities(since_time)
        await self._open_tasks.ensure_loaded()
        keys = [session_activity.session for session_activity in activities]
        claims = await self._store.read(history.list_claims_by_session, keys) if self._store.exists() else {}
        pauses = await self._policy.ask(Policy.get_pauses, keys)

        sessions = []
        samples_by_model: defaultdict[str | None, list[tuple[int, int, list[float]]]] = defaultdict(list)
        for activity in activities:
            key, session_claims = activity.session, claims.get(activity.session, ())
            counts = (
                sum(commit.count for commit in activity.commits if commit.at >= since_time),
                sum(claim.at >= since_time for claim in session_claims),
                compute_repair_times(activity, session_claims, since_time, pauses[key]),
            )
            samples_by_model[activity.model].append(counts)
            agent = self._fleet.build_agent(key, activity)
            start = get_last_progress_time(activity, session_claims)
            working_seconds = compute_working_seconds(activity, start, activity.last_at, pauses[key])
            sessions.append(
                SessionProgress(
                    **compute_repair_statistics([counts], repair_norm),
                    session=key,
                    name=agent.name,
                    model=activity.model,
                    role=agent.role,
                    open_work=len(fleet.open_work.get(key, ())) + len(fleet.open_tasks.get(key, ())),
                    last_commit_at=format_time(activity.commits[-1].at) if activity.commits else None,
                    active_seconds_since=round(working_seconds),
                )
            )
        sessions = [
            row
            for row in sessions
            if requested_session in (None, row.session) and request.model in (None, row.model)
        ]
        models = [
            ModelProgress(
                **compute_repair_statistics(samples, repair_norm), model=model, sessions=len(samples)
            )
            for model, samples in samples_by_model.items()
            if any(row.model == model for row in sessions)
        ]
        machine = compute_repair_statistics([*samples for samples in samples_by_model.values()], repair_norm)
        return GetProgressResponse(
            since=format_time(since_time),
            percentile=repair_norm.percentile,
            fewest_samples=repair_norm.fewest_samples,
            machine=RepairStatistics(**machine),
            models=models,
            sessions=sessions,
            unread=read_errors,
        )

    @handles(Reflection.report)
    async def get_reflection(
        self, context: RequestContext, request: GetReflectionRequest
    ) -> GetReflectionResponse:
        """Each supervisor's commits, instructions and signs, by the roles as they were at each event."""
        since_time = await _get_start_time(request, "oko reflection report", _DEFAULT_REFLECTION_HOURS)
        files = RoleFiles(self._home)
        roles = await self._role_register.ask(RoleRegister.load_roles)
        try:
            role_history = RoleHistory([*roles.values(), *files.read_history()])
        except ValueError as error:
            raise Refusal(f"a time in {files.path} or its history cannot be read: {error}") from error
        activities, read_errors = await self._load_activities(since_time)
        commits = [
            SessionEvent(activity.session, commit.at)
            for activity in activities
            for commit in activity.commits
            if commit.at >= since_time
            for _ in range(commit.count)
        ]
        await self._sign_recorder.ask(SignRecorder.flush_signs)
        since_text = format_time(since_time)
        instructions = await self._store.read(history.list_instructions_since, since_text)
        signs = await self._store.read(history.list_signs_since, since_text)
        records = build_supervisor_records(role_history, since_time, commits, instructions, signs)
        unattributed_record = records.pop(None)
        for record in records.values():
            record.name = self._fleet.build_agent(record.supervisor or "").name
        if request.supervisor is None:
            return GetReflectionResponse(since_text, list(records.values()), unattributed_record, read_errors)
        supervisor = await self._resolver.resolve_session_or_raw_id(request.supervisor, read_only=True)
        if supervisor not in records:
            raise Refusal(
                f"session {self._fleet.get_label(supervisor)} has not been a supervisor since {since_text}; "
                "`oko reflection report` shows those that have, and --hours looks further back"
            )
        return GetReflectionResponse(since_text, [records[supervisor]], unattributed_record, read_errors)

    async def _load_activities(self, since_time: float) -> tuple[list[Activity], list[ReadError]]:
        catalog = self._transcripts.catalog
        activities = [
            await catalog.ask(Catalog.load_full_history, activity)
            if activity.last_at >= since_time and is_history_truncated(activity, since_time)
            else activity
            for activity in await catalog.ask(Catalog.list_written_since, since_time)
        ]
        read_errors = await catalog.ask(Catalog.list_read_errors)
        read_errors += list_unreadable_transcripts(activities)
        recent_activities = [activity for activity in activities if activity.last_at >= since_time]
        return recent_activities, list(dict.fromkeys(read_errors))
