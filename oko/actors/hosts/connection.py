"""An open link to a host: forwards operations, and settles the messages that were sent there."""

import secrets
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

import trio
from attrs import evolve

from oko.actors.hosts.link import (
    Link,
    build_host_error,
    build_invalid_reply_error,
    sanitize_host_message,
)
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import DirtyKeySet
from oko.actors.runtime.synchronization import run_concurrently
from oko.api import host_link
from oko.api.host_link import ForwardedCall, KeyRequest, WatchScreenRequest
from oko.api.operation import Operation
from oko.core.errors import Refusal
from oko.core.hosts.addresses import qualify_identifier
from oko.core.hosts.protocol import DeliveryChanges, RequestOutcome, RequestReport, ScreenUpdate
from oko.core.hosts.qualification import qualify_value
from oko.core.hosts.settlement import RemoteDelivery, Settlement, settle_delivery
from oko.core.limits import MAX_HOST_ACTS, MAX_HOST_READS, MAX_HOST_ROWS
from oko.io.registers import remote_deliveries
from oko.io.storage.codec import structure_untrusted

_CONCURRENT_SETTLEMENTS = 4
_SETTLEMENT_INTERVAL_SECONDS = 0.05
_RETRY_DELAY_SECONDS = 5.0


def generate_key() -> str:
    return secrets.token_hex(16)


class HostConnection:
    """Its limits keep the requests below `MAX_REQUESTS_IN_FLIGHT`, so that the host still reads a ping."""

    def __init__(self, link: Link, machine: str, store: RegisterStore) -> None:
        self.link, self.host, self.machine = link, link.host, machine
        self._store = store
        self._act_slots = trio.Semaphore(MAX_HOST_ACTS)
        self._read_count = 0
        self._settlement_locks = [trio.Lock() for _ in range(_CONCURRENT_SETTLEMENTS)]
        self._active_keys: set[str] = set()  # their senders record their first results
        self._dirty_keys = DirtyKeySet()  # also the empty key, when `_changed_ids` has some
        self._changed_ids: set[str] | None = None  # None stands for all

    async def read[R](
        self, operation: Operation[..., Any, R], params: Mapping[str, Any], key: str | None = None
    ) -> R:
        async with self._open_read(key) as key:
            call = ForwardedCall(key=key, method=operation.name, params=params)
            outcome = await self.link.call(host_link.READ, call)
        return self.decode_outcome(operation, outcome)

    def cancel_read(self, key: str) -> None:
        """If the host has already replied to a wait, it returns those signs to the next wait again."""
        self.link.notify(host_link.CANCEL, KeyRequest(key))

    async def wait_for_screen(self, identifier: str, is_styled: bool, digest: str | None) -> ScreenUpdate:
        async with self._open_read() as key:
            request = WatchScreenRequest(key=key, id=identifier, styled=is_styled, digest=digest)
            return qualify_value(await self.link.call(host_link.WATCH_SCREEN, request), self.host)

    async def call_as_read[R](self, operation: Operation[..., Any, R], request: object) -> R:
        """As `Link.call`, within the limit of pending reads."""
        async with self._open_read():
            return await self.link.call(operation, request)

    async def act(self, method: str, params: Mapping[str, Any], key: str) -> RequestReport:
        async with self._act_slots:
            return await self.link.call(host_link.ACT, ForwardedCall(key=key, method=method, params=params))

    async def fetch_report(self, key: str) -> RequestReport:
        """Fences `key` if the host has never received it."""
        async with self._act_slots:
            return await self.link.call(host_link.SETTLE, KeyRequest(key))

    def decode_outcome[R](self, operation: Operation[..., Any, R], outcome: RequestOutcome) -> R:
        if outcome.error:
            raise build_host_error(self.host, outcome.error)
        try:
            return qualify_value(structure_untrusted(outcome.result, operation.response_type), self.host)
        except ValueError as error:
            raise build_invalid_reply_error(self.host, error) from error

    @asynccontextmanager
    async def _open_read(self, key: str | None = None) -> AsyncIterator[str]:
        """Yields the read's key, and cancels the read on the host if the block is cancelled."""
        if self._read_count >= MAX_HOST_READS:
            raise Refusal(f"at most {MAX_HOST_READS} reads and waits are pending on {self.host}; try again")
        self._read_count += 1
        key = key or generate_key()
        try:
            yield key
        except trio.Cancelled:
            self.cancel_read(key)
            raise
        finally:
            self._read_count -= 1

    # Settlement

    @contextmanager
    def hold_key(self, key: str) -> Iterator[None]:
        """Defers the settlement of `key`, which would fence a request that is about to be written."""
        self._active_keys.add(key)
        try:
            yield
        finally:
            self._active_keys.discard(key)
            self._dirty_keys.add_key(key)

    async def record_report(
        self,
        deliveries: Sequence[RemoteDelivery],
        report: RequestReport,
        *,
        is_late: bool,
        defers_write: bool = False,
    ) -> list[Settlement]:
        """Returns each delivery's settlement. One that cannot be stored now is settled again."""
        outcome, now = report.outcome, time.time()
        if outcome and outcome.error:
            error = evolve(outcome.error, message=sanitize_host_message(self.host, outcome.error.message))
            report = evolve(report, outcome=RequestOutcome(error=error))
        report = evolve(report, deliveries=qualify_value(report.deliveries[:MAX_HOST_ROWS], self.host))
        causes = self._extract_causes(outcome)
        pairs = [(delivery, settle_delivery(delivery, report, causes, now)) for delivery in deliveries]
        record_settlements = partial(remote_deliveries.record_settlements, settlements=pairs, is_late=is_late)
        try:
            if defers_write:  # after a crash the records read `unknown`, until the host reports them again
                self._store.defer_write(record_settlements)
            else:
                await self._store.write(record_settlements)
        except Refusal:
            if is_late:
                raise
        return [settlement for _, settlement in pairs]

    def _extract_causes(self, outcome: RequestOutcome | None) -> dict[str, str]:
        """From the `failed` rows of a send or a question, by each identifier that a row has."""
        with suppress(TypeError, LookupError, AttributeError):
            return {
                row[key]: sanitize_host_message(self.host, row["cause"])
                for row in (outcome.result["failed"][:MAX_HOST_ROWS] if outcome else ())
                for key in ("target", "name")
                if row.get(key)
            }
        return {}

    def receive_delivery_changes(self, params: object) -> None:
        """The notification only names the messages, so it cannot overtake a report."""
        messages = structure_untrusted(params, DeliveryChanges).messages
        if self._changed_ids is None or len(self._changed_ids) + len(messages) > MAX_HOST_ROWS:
            self._changed_ids = None
        else:
            self._changed_ids.update(qualify_identifier(message, self.host) for message in messages)
        self._dirty_keys.add_key("")

    async def settle_deliveries(self) -> None:
        """Settles every unsettled message to this host, and then each that changes."""
        self._dirty_keys.add_key("")
        while True:
            await self._dirty_keys.wait()
            keys = self._dirty_keys.drain_keys()
            remote_ids, self._changed_ids = self._changed_ids, set()
            try:
                if remote_ids is None:
                    cause = f"{self.host} is now another machine, which has no record of it"
                    await self._store.write(
                        remote_deliveries.abandon_deliveries, self.host, self.machine, cause
                    )
                if "" in keys:
                    keys.update(
                        await self._store.read(remote_deliveries.list_unsettled_keys, self.host, remote_ids)
                    )
            except Refusal:
                self._changed_ids = None
            await run_concurrently(self._try_settle_key, keys - {""}, _CONCURRENT_SETTLEMENTS)
            if self._changed_ids is None:
                self._dirty_keys.add_key("")
            await trio.sleep(
                _RETRY_DELAY_SECONDS if self._changed_ids is None else _SETTLEMENT_INTERVAL_SECONDS
            )

    async def settle_key(self, key: str) -> None:
        """One key's reports are fetched and stored in turn, so an older one cannot replace a newer one."""
        async with self._settlement_locks[hash(key) % _CONCURRENT_SETTLEMENTS]:
            deliveries = await self._store.read(remote_deliveries.list_by_key, key)
            is_due = any(not other.is_settled and other.machine == self.machine for other in deliveries)
            if is_due and key not in self._active_keys:
                await self.record_report(deliveries, await self.fetch_report(key), is_late=True)

    async def _try_settle_key(self, key: str) -> None:
        try:
            await self.settle_key(key)
        except Refusal:
            self._changed_ids = None
