"""Adds the records that hosts have for the worktrees of this machine's executors to a local listing."""

from collections.abc import Awaitable, Callable, Sequence
from operator import attrgetter
from typing import Any

from attrs import evolve, fields_dict, frozen

from oko.actors.runtime.synchronization import run_concurrently
from oko.actors.state.fleet import FleetState
from oko.api.defects import Defects, ListDefectsRequest, ListDefectsResponse, RecordIdRequest
from oko.api.instructions import Instructions, ListInstructionsRequest, ListInstructionsResponse
from oko.api.operation import AnyOperation
from oko.core.entries import ReadError
from oko.core.errors import Refusal
from oko.core.governance.defects import Defect
from oko.core.hosts.addresses import split_address


@frozen
class TeamRecordLister:
    """Serves one request. A host that fails is named under `unread`."""

    _fleet: FleetState
    _call_locally: Callable[[Any], Awaitable[Any]]
    _query_host: Callable[[AnyOperation, str, Any], Awaitable[Any]]

    async def list_defects(self, request: ListDefectsRequest) -> ListDefectsResponse:
        async def read_defect(host: str, item: str) -> Defect:
            detail = await self._query_host(Defects.show, host, RecordIdRequest(split_address(item)[0]))
            return Defect(**{name: getattr(detail, name) for name in fields_dict(Defect)})

        response: ListDefectsResponse = await self._call_locally(request)
        remote_defects, read_errors = await self._read_items(request.owner, read_defect)
        defects = [defect for defect in remote_defects if request.state in (None, defect.state)]
        if defects:
            defects = sorted([*response.defects, *defects], key=attrgetter("recorded_at"))
        defects, has_more = request.apply_limit(defects or response.defects)
        return ListDefectsResponse(defects, has_more or response.more, read_errors)

    async def list_instructions(self, request: ListInstructionsRequest) -> ListInstructionsResponse:
        async def read_instructions(host: str, item: str) -> ListInstructionsResponse:
            session = request.session
            if session and self._fleet.hosts.get_host(session) == host:
                session = split_address(session)[0]
            response: ListInstructionsResponse = await self._query_host(
                Instructions.list, host, evolve(request, defect=item, session=session)
            )
            return response

        if request.defect and (host := self._fleet.hosts.get_host(request.defect)):
            return await read_instructions(host, request.defect)
        response: ListInstructionsResponse = await self._call_locally(request)
        if request.defect:
            return response
        remote_responses, read_errors = await self._read_items(request.session, read_instructions)
        responses = [response, *remote_responses]
        instructions = [*other.instructions for other in responses]
        if remote_responses:
            instructions.sort(key=attrgetter("at"))
        instructions, has_more = request.apply_limit(instructions)
        return ListInstructionsResponse(
            instructions, has_more or any(other.more for other in responses), read_errors
        )

    async def _read_items[R](
        self, executor: str | None, read_item: Callable[[str, str], Awaitable[R]]
    ) -> tuple[list[R], Sequence[ReadError]]:
        """Reads the item of each executor on a host, or only that of `executor`."""
        fleet = self._fleet
        keys = fleet.list_remote_executors() if executor is None else [fleet.find_remote_executor(executor)]
        items_by_host: dict[str, set[str]] = {}
        for key in filter(None, keys):
            if (item := fleet.hosts.find_host_item(key)) and (host := fleet.hosts.get_host(key)):
                items_by_host.setdefault(host, set()).add(item)
        results: list[R] = []
        read_errors: list[ReadError] = []

        async def read_host_items(host: str) -> None:
            try:
                for item in sorted(items_by_host[host]):
                    results.append(await read_item(host, item))
            except Refusal as refusal:
                read_errors.append(ReadError(f"host {host}", str(refusal)))

        await run_concurrently(read_host_items, items_by_host, len(items_by_host) or 1)
        return results, read_errors
