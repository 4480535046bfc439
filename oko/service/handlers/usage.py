"""The handler of `oko usage`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from attrs import frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Transcripts
from oko.actors.usage import UsageTracker
from oko.api.usage import Usage, UsageRequest
from oko.core.entries import ReadError
from oko.core.program_summary import describe_missing_transcript
from oko.core.usage import groupings
from oko.core.usage.groupings import GroupBy
from oko.core.usage.totals import Grouping
from oko.io.usage.file_sums import UsageQuery
from oko.io.usage.report import build_reply, build_transcript_grouping
from oko.io.usage.work_items import list_work_starts
from oko.service.context import RequestContext
from oko.service.handlers.dates import parse_date_parameter
from oko.service.registry import handles_json


@frozen
class UsageHandlers:
    _fleet: FleetState
    _store: RegisterStore
    _transcripts: Transcripts
    _tracker: Ref[UsageTracker]

    @handles_json(Usage.report)
    async def report_usage(self, context: RequestContext, request: UsageRequest) -> dict[str, Any]:
        """Sums every transcript's requests at list prices. Days ascend; other rows descend by cost."""
        since_time = await parse_date_parameter("oko usage --since", request.since)
        await self._transcripts.add_roots_from_env(request.env)
        grouping, names = await self._build_grouping(request)
        report = await self._tracker.ask(
            UsageTracker.build_report, UsageQuery(request.by, grouping, since_time or 0.0)
        )
        return build_reply(request.by, report.merge_external((), self._list_unmeasured_programs()), names)

    def _list_unmeasured_programs(self) -> list[ReadError]:
        launches = (status.launch for status in self._fleet.list_running_terminals())
        return [
            ReadError(launch.name, describe_missing_transcript("it", "cannot know its tokens or cost"))
            for launch in launches
            if launch.is_plain_program
        ]

    async def _build_grouping(self, request: UsageRequest) -> tuple[Grouping, Mapping[str, str]]:
        """Also returns the groups' names, by key."""
        if grouping := build_transcript_grouping(request.by, request.time_zone):
            return grouping, {}
        if request.by is GroupBy.SESSION:
            launches = (status.launch for status in self._fleet.terminals.values())
            return groupings.group_by_session, {launch.key: launch.name for launch in launches}
        work_starts = await self._store.read(list_work_starts) if self._store.exists() else {}
        titles = {
            start.id: start.title for session_starts in work_starts.values() for start in session_starts
        }
        return partial(groupings.group_by_work, work_starts), titles
