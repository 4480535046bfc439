"""Stores a report when an executor ends its own open work, which would otherwise leave no sign."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import trio
from attrs import frozen

from oko.actors.attention.policy import Policy
from oko.actors.ledger.open_task_cache import OpenTaskLoader
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.core.attention.reports import WorkReport
from oko.core.errors import Refusal
from oko.core.roles import get_supervisor
from oko.io.storage.work_reports import read_reports, update_reports
from oko.io.system.home import Home
from oko.service.context import RequestContext


def get_calling_executor(context: RequestContext) -> str | None:
    session = context.caller.session
    return session if get_supervisor(context.fleet.roles, session) else None


@frozen
class WorkReportWriter:
    _home: Home
    _fleet: FleetState
    _policy: Ref[Policy]
    _send_reports: Callable[[], Awaitable[None]]
    _open_tasks: OpenTaskLoader

    async def add_report(
        self, executor: str, item: str, summary: str, *, is_defect: bool, worktree: str | None = None
    ) -> None:
        """Replaces the executor's earlier report on `item`, and sends it if the supervisor is idle."""
        report = WorkReport(
            executor=executor,
            item=item,
            is_defect=is_defect,
            summary=summary,
            at=time.time(),
            worktree=worktree,
        )

        def replace_report(stored_reports: tuple[WorkReport, ...]) -> list[WorkReport]:
            return [
                *(
                    other_report
                    for other_report in stored_reports
                    if (other_report.executor, other_report.item) != (executor, item)
                ),
                report,
            ]

        try:
            await trio.to_thread.run_sync(update_reports, self._home, replace_report)
        except Refusal as refusal:
            raise Refusal(
                f"the change to {item} is recorded, but your supervisor was not notified, "
                f"so send it a message: {refusal}"
            ) from refusal
        with suppress(Refusal):  # the report is stored, and the next service sends it
            self._policy.tell(Policy.request_pass)
            await self._send_reports()

    async def remove_reports(self, defect: str) -> None:
        """For a defect whose later state has made its reports obsolete."""

        def remove_stored_reports() -> bool:
            if is_reported := any(report.item == defect for report in read_reports(self._home)):
                update_reports(
                    self._home,
                    lambda stored_reports: (report for report in stored_reports if report.item != defect),
                )
            return is_reported

        with suppress(Refusal):  # the ranking reports a corrupt file
            if await trio.to_thread.run_sync(remove_stored_reports):
                self._policy.tell(Policy.request_pass)

    @asynccontextmanager
    async def report_ended_tasks(self, context: RequestContext) -> AsyncIterator[None]:
        """Reports each task of a calling executor that the block ends."""
        if (executor := get_calling_executor(context)) is None:
            yield
            return
        await self._open_tasks.ensure_loaded()
        tasks = set(self._fleet.open_tasks.get(executor, ()))
        yield
        await self._open_tasks.ensure_loaded()
        for task in tasks.difference(self._fleet.open_tasks.get(executor, ())):
            await self.add_report(
                executor, f"task {task.number}", f"ended task {task.number}", is_defect=False
            )
