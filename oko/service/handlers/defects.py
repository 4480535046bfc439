"""Handlers that record, assign, annotate, repair, close, withdraw and reopen a defect."""

import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial

from attrs import astuple, evolve, fields, frozen

from oko.actors.governance.attribution import Attributor
from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.api.defects import (
    AddNoteRequest,
    AssignDefectRequest,
    Defects,
    IdWithReasonRequest,
    ListDefectsRequest,
    ListDefectsResponse,
    MarkRepairedRequest,
    RecordDefectRequest,
    RecordIdRequest,
)
from oko.core.errors import UsageError
from oko.core.governance.defect_detail import DefectDetail
from oko.core.governance.defects import (
    Defect,
    DefectNote,
    DefectReport,
    DefectState,
    NoteKind,
    get_next_state,
    validate_note_lengths,
)
from oko.core.governance.standing import ScorecardEntryKind
from oko.core.roles import RoleName
from oko.core.times import format_time
from oko.io.registers import defect_changes, defects
from oko.service.context import RequestContext
from oko.service.handlers.work_reports import WorkReportWriter, get_calling_executor
from oko.service.registry import handles
from oko.service.resolver import SessionResolver


def _build_note(context: RequestContext, kind: NoteKind, text: str | None) -> DefectNote:
    validate_note_lengths(text)
    return DefectNote(kind, text, context.caller.name, format_time(time.time()))


@frozen
class DefectsHandlers:
    _fleet: FleetState
    _store: RegisterStore
    _resolver: SessionResolver
    _attributor: Attributor
    _work_reports: WorkReportWriter

    @handles(Defects.record)
    async def record_defect(self, context: RequestContext, request: RecordDefectRequest) -> DefectDetail:
        report = DefectReport(**{field.name: getattr(request, field.name) for field in fields(DefectReport)})
        validate_note_lengths(*astuple(report))
        attribution = (
            await self._attributor.attribute_defect(report.found_in, request.cwd) if report.found_in else None
        )
        if attribution and attribution.revision:
            report = evolve(report, found_in=attribution.revision)
        recorder, now = context.caller.name, format_time(time.time())
        return await self._store.write(defect_changes.record_defect, report, attribution, recorder, now)

    @handles(Defects.list)
    async def list_defects(self, context: RequestContext, request: ListDefectsRequest) -> ListDefectsResponse:
        owner = await self._resolver.resolve_filter(request.owner)
        records = await self._store.read(defects.list_defects, request.state, owner, request.query_limit)
        return ListDefectsResponse(*request.apply_limit(records))

    @handles(Defects.show)
    async def show_defect(self, context: RequestContext, request: RecordIdRequest) -> DefectDetail:
        return await self._store.read(defect_changes.read_detail, request.id)

    @handles(Defects.note)
    async def add_note(self, context: RequestContext, request: AddNoteRequest) -> DefectDetail:
        texts = ((NoteKind.NOTE, request.text), (NoteKind.EVIDENCE, request.evidence))
        notes = [_build_note(context, kind, text) for kind, text in texts if text and text.strip()]
        if not notes:
            raise UsageError("oko defects note requires --text <text> or --evidence <evidence>")
        return await self._store.write(defect_changes.add_notes, request.id, notes)

    @handles(Defects.assign)
    async def assign_defect(self, context: RequestContext, request: AssignDefectRequest) -> DefectDetail:
        """A session may reassign a defect only among itself and the sessions that it controls."""
        if (request.owner is not None) == request.nobody:
            raise UsageError("oko defects assign takes one of --owner <id> and --nobody")
        owner = await self._resolver.resolve_session(request.owner) if request.owner is not None else None
        defect = await self._store.read(defects.get_defect, request.id)
        self._require_control_of_all(context, [owner, defect.owner], f"assign defect {defect.id}")
        recorder, now = context.caller.name, format_time(time.time())
        change = partial(self._store.write, defect_changes.assign_owner, defect, owner, recorder, now)
        return await self._change_state(context, defect, change)

    @handles(Defects.repaired)
    async def mark_repaired(self, context: RequestContext, request: MarkRepairedRequest) -> DefectDetail:
        defect, holders = await self._store.read(defect_changes.read_with_holders, request.id)
        if context.caller.session not in ([defect.owner] if defect.owner else holders):
            self._require_transition_authority(context, defect, holders, "mark as repaired")
        get_next_state(defect, NoteKind.REPAIRED)
        if not request.revision.strip():
            raise UsageError("oko defects repaired requires --revision <repo@commit>")
        attribution = await self._attributor.attribute_repair(
            request.revision, request.cwd, defect.id, defect.owner
        )
        transition = _build_note(context, NoteKind.REPAIRED, attribution.revision)
        change = partial(self._store.write, defect_changes.record_repair, defect, transition, attribution)
        return await self._change_state(context, defect, change)

    @handles(Defects.close)
    async def close_defect(self, context: RequestContext, request: IdWithReasonRequest) -> DefectDetail:
        return await self._apply_transition(context, request, "close", NoteKind.CLOSED, {})

    @handles(Defects.withdraw)
    async def withdraw_defect(self, context: RequestContext, request: IdWithReasonRequest) -> DefectDetail:
        """The report was not a defect, so its credits and charges no longer count."""
        if not context.caller.is_operator:
            defect = await self._store.read(defect_changes.read_detail, request.id)
            if not context.matches_caller_history(defect.recorded_by) and any(
                context.caller.name in entry.affected_sessions for entry in defect.marks
            ):
                raise context.build_forbidden_error(
                    f"withdraw defect {defect.id}, which counts in its own standing"
                )
        lifted_by_kind = {ScorecardEntryKind.CREDIT: True, ScorecardEntryKind.COMMIT: True}
        return await self._apply_transition(context, request, "withdraw", NoteKind.WITHDRAWN, lifted_by_kind)

    @handles(Defects.reopen)
    async def reopen_defect(self, context: RequestContext, request: IdWithReasonRequest) -> DefectDetail:
        lifted_by_kind = {ScorecardEntryKind.CREDIT: True, ScorecardEntryKind.COMMIT: False}
        return await self._apply_transition(context, request, "reopen", NoteKind.REOPENED, lifted_by_kind)

    async def _change_state(
        self, context: RequestContext, defect: Defect, change: Callable[[], Awaitable[DefectDetail]]
    ) -> DefectDetail:
        """Runs `change`, and reports to the supervisor of an executor that ends its own work."""
        executor = get_calling_executor(context)

        def is_open_work() -> bool:
            return any(item.defect == defect.id for item in self._fleet.open_work.get(executor or "", ()))

        was_assigned = is_open_work() or defect.owner == executor
        detail = await change()
        is_repair = detail.state is DefectState.REPAIRED
        if executor and (was_assigned or is_repair) and not is_open_work():
            await self._work_reports.add_report(
                executor, defect.id, _summarize_change(detail), is_defect=True
            )
        elif executor is None or is_open_work():
            await self._work_reports.remove_reports(defect.id)
        return detail

    async def _apply_transition(
        self,
        context: RequestContext,
        request: IdWithReasonRequest,
        verb: str,
        kind: NoteKind,
        lifted_by_kind: dict[ScorecardEntryKind, bool],
    ) -> DefectDetail:
        defect, holders = await self._store.read(defect_changes.read_with_holders, request.id)
        self._require_transition_authority(context, defect, holders, verb)
        transition = _build_note(context, kind, request.reason)
        change = partial(
            self._store.write, defect_changes.apply_transition, defect, transition, lifted_by_kind
        )
        return await self._change_state(context, defect, change)

    def _require_transition_authority(
        self, context: RequestContext, defect: Defect, holders: Collection[str], verb: str
    ) -> None:
        """An executor may not end work assigned to it, nor a supervisor another team's work."""
        if context.caller.is_operator:
            return
        action = f"{verb} defect {defect.id}"
        role = self._fleet.roles.get(context.caller.name)
        if context.caller.name in holders:
            raise context.build_forbidden_error(f"{action}, on which it was instructed")
        is_supervisor = role and role.role is RoleName.SUPERVISOR
        if not (is_supervisor or context.matches_caller_history(defect.recorded_by)):
            raise context.build_forbidden_error(f"{action}, which {defect.recorded_by} recorded")
        self._require_control_of_all(context, [defect.owner, *holders], action)

    def _require_control_of_all(
        self, context: RequestContext, sessions: Collection[str | None], action: str
    ) -> None:
        for session in filter(None, sessions):
            if session != context.caller.session and not context.can_control(self._fleet.get_target(session)):
                raise context.build_forbidden_error(
                    f"{action}, which concerns {self._fleet.get_label(session)}, "
                    "an agent that it does not control"
                )


def _summarize_change(defect: Defect) -> str:
    match defect.state:
        case DefectState.REPAIRED:
            commit = (defect.revision or "").rpartition("@")[2][:12]
            return f"marked defect {defect.id} as repaired by commit {commit}"
        case DefectState.OPEN:
            return f"left defect {defect.id} open, {'with another' if defect.owner else 'with no'} owner"
        case _:
            return f"marked defect {defect.id} as {defect.state}"
