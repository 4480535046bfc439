"""Handlers that record, list and clear blockers."""

import time

from attrs import frozen

from oko.actors.registers.store import RegisterStore
from oko.api.blockers import (
    Blockers,
    ClearBlockerRequest,
    ListBlockersRequest,
    ListBlockersResponse,
    RecordBlockerRequest,
)
from oko.core.errors import Refusal, UsageError
from oko.core.governance.blockers import Blocker
from oko.core.limits import MAX_BLOCKER_CHARACTERS
from oko.core.times import format_time
from oko.io.registers import blockers
from oko.service.context import RequestContext
from oko.service.registry import handles
from oko.service.resolver import SessionResolver


@frozen
class BlockersHandlers:
    _store: RegisterStore
    _resolver: SessionResolver

    @handles(Blockers.record)
    async def record_blocker(self, context: RequestContext, request: RecordBlockerRequest) -> Blocker:
        """Records that an item waits on an open defect. A refusal is recorded too."""
        session = context.caller.session
        if request.session:
            session = await self._resolver.resolve_session(request.session)
        if session is None:
            raise UsageError(
                "oko blockers record requires --session <id>, unless the caller is an agent that Oko started"
            )
        context.require_self_or_control(session)
        item, blocking_defect, reason = (
            text and text.strip() for text in (request.item, request.waits_on, request.reason)
        )
        if any(len(text or "") > MAX_BLOCKER_CHARACTERS for text in (item, blocking_defect, reason)):
            raise UsageError(
                f"a blocker keeps texts of up to {MAX_BLOCKER_CHARACTERS:,} characters; put the rest in "
                "its defect"
            )
        recorder, now = context.caller.name, format_time(time.time())
        blocker = await self._store.write(
            blockers.record_blocker, session, item, blocking_defect, reason, recorder, now
        )
        if blocker.cause:
            raise Refusal(f"the blocker is refused: {blocker.cause}. The refusal is recorded as {blocker.id}")
        return blocker

    @handles(Blockers.list)
    async def list_blockers(
        self, context: RequestContext, request: ListBlockersRequest
    ) -> ListBlockersResponse:
        """Lists the active blockers and the refused ones."""
        session = await self._resolver.resolve_filter(request.session)
        records = await self._store.read(blockers.list_blockers, session, request.all, request.query_limit)
        return ListBlockersResponse(*request.apply_limit(records))

    @handles(Blockers.clear)
    async def clear_blocker(self, context: RequestContext, request: ClearBlockerRequest) -> Blocker:
        context.require_self_or_control((await self._store.read(blockers.get_blocker, request.id)).session)
        return await self._store.write(blockers.clear_blocker, request.id, format_time(time.time()))
