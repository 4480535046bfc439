"""Executes each request from another machine at most once, by its idempotency key."""

import logging
from collections.abc import Awaitable, Callable

import trio
from attrs import Factory, frozen

from oko.actors.registers.store import RegisterStore
from oko.core.errors import Refusal
from oko.core.hosts.protocol import RequestOutcome, RequestReport, RequestState
from oko.io.registers import link_requests

_SEND_OUTCOME_DELAY_SECONDS = 0.02  # lets the reply leave first; the deliveries are already stored

log = logging.getLogger(__name__)


@frozen
class RequestJournal:
    """All links share it, since a repeat or a query comes through a later link than its request."""

    _store: RegisterStore
    _busy_keys: dict[str, trio.Event] = Factory(dict)

    async def execute_once(
        self,
        key: str,
        execute: Callable[[], Awaitable[RequestOutcome]],
        *,
        is_send: bool,
        task_status: trio.TaskStatus[RequestReport | Refusal],
    ) -> None:
        """Reports through `task_status`, and then stores the outcome, which the reply need not wait for.

        A send stores `key` in the transaction of its deliveries. Any other request's is stored first.
        """
        await self._acquire_key(key)
        try:
            try:
                if stored_report := await self._store.read_indexed(link_requests.find_report, key):
                    task_status.started(stored_report)
                    return
                if not is_send:
                    await self._store.write(link_requests.claim_key, key)
                outcome = await execute()
                if is_send:
                    deliveries = await self._store.read_indexed(link_requests.list_linked, key)
                else:
                    deliveries = await self._store.read(link_requests.list_linked_and_pending, key)
            except Refusal as refusal:
                task_status.started(refusal)
                return
            task_status.started(
                RequestReport(state=RequestState.FINISHED, outcome=outcome, deliveries=deliveries)
            )
            if is_send:
                await trio.sleep(_SEND_OUTCOME_DELAY_SECONDS)
            try:
                await self._store.write(link_requests.record_outcome, key, outcome)
            except Refusal as refusal:
                log.warning("the outcome of the request %s cannot be stored: %s", key, refusal)
        finally:
            self._busy_keys.pop(key).set()

    async def settle_key(self, key: str) -> RequestReport:
        await self._acquire_key(key)
        try:
            return await self._store.write(link_requests.fence_key, key)
        finally:
            self._busy_keys.pop(key).set()

    async def _acquire_key(self, key: str) -> None:
        while (release_event := self._busy_keys.get(key)) is not None:
            await release_event.wait()
        self._busy_keys[key] = trio.Event()
