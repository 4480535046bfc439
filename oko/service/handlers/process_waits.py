"""Handlers that list the open waits, and interrupt one."""

from contextlib import suppress

import psutil
import trio
from attrs import frozen

from oko.actors.attention.policy import Policy
from oko.actors.attention.waits import RegisteredWait
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.api.operation import NoParameters
from oko.api.process_waits import InterruptWaitRequest, ListWaitsResponse, Waits, WaitView
from oko.core.errors import Refusal
from oko.core.times import format_time
from oko.io.system.processes import terminate_process
from oko.service.context import RequestContext
from oko.service.registry import handles


@frozen
class ProcessWaitsHandlers:
    _fleet: FleetState
    _policy: Ref[Policy]

    @handles(Waits.list)
    async def list_waits(self, context: RequestContext, request: NoParameters) -> ListWaitsResponse:
        """Lists the waits of Stado and of `oko wait` whose processes are alive."""
        registered_waits = sorted(
            await self._policy.ask(Policy.list_waits), key=lambda entry: entry.wait.since
        )
        return ListWaitsResponse(list(map(self._build_view, registered_waits)))

    @handles(Waits.interrupt)
    async def interrupt_wait(self, context: RequestContext, request: InterruptWaitRequest) -> WaitView:
        """Terminates the waiting process and its children. The agent sees the call fail, and continues."""
        registered_waits = await self._policy.ask(Policy.list_waits)
        entry = next((entry for entry in registered_waits if entry.wait.id == request.wait.strip()), None)
        if entry is None:
            raise Refusal(f"no wait {request.wait} is open; `oko waits list` shows those that are")
        if entry.agent is None and not context.caller.is_operator:
            raise context.build_forbidden_error("interrupt a wait that is no agent's")
        if entry.agent:
            context.require_self_or_control(entry.agent)
        processes = [entry.process]
        with suppress(psutil.Error):
            processes += entry.process.children(recursive=True)
        async with trio.open_nursery() as nursery:
            for process in processes:
                nursery.start_soon(terminate_process, process)
        if any(candidate.wait == entry.wait for candidate in await self._policy.ask(Policy.list_waits)):
            raise Refusal(f"process {entry.wait.pid} could not be ended, so wait {entry.wait.id} stays open")
        return self._build_view(entry)

    def _build_view(self, entry: RegisteredWait) -> WaitView:
        wait = entry.wait
        return WaitView(
            id=wait.id,
            session=entry.agent,
            name=self._fleet.build_agent(entry.agent).name if entry.agent else None,
            what=wait.what,
            where=wait.where,
            kind=wait.kind,
            since=format_time(wait.since),
            due=format_time(wait.due) if wait.due else None,
            measurement=wait.measurement,
        )
