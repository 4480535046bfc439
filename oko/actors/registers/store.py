"""Transactions on `oko.db`, from the event loop."""

import logging
from collections.abc import Callable
from sqlite3 import Connection
from typing import Concatenate

import trio
from attrs import Factory, evolve, frozen

from oko.actors.registers.work import WorkRegister
from oko.actors.runtime import Ref
from oko.core.delivery.state import DeliveryResult
from oko.core.errors import Refusal
from oko.io.registers.database import Database

log = logging.getLogger(__name__)


@frozen
class RegisterStore:
    """A write goes through the work register, which publishes what it changed."""

    _database: Database
    _work_register: Ref[WorkRegister]
    _deferred_writes: set[object] = Factory(set)  # those that no read has yet waited for

    @property
    def path(self) -> str:
        return self._database.path

    def exists(self) -> bool:
        return self._database.exists()

    async def read[**P, R](
        self, query: Callable[Concatenate[Connection, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        if deferred_writes := set(self._deferred_writes):
            await self._work_register.ask(WorkRegister.wait_until_ready)  # its mailbox is in order
            self._deferred_writes.difference_update(deferred_writes)
        return await trio.to_thread.run_sync(lambda: self._database.read(query, *args, **kwargs))

    async def read_indexed[*Ts, R](self, query: Callable[[Connection, *Ts], R], *args: *Ts) -> R:
        """For a lookup that costs less than the switch to a thread and back."""
        if not self._deferred_writes and (result := self._database.read_if_idle(query, *args)):
            return result[0]
        return await self.read(lambda db: query(db, *args))

    def defer_write(self, change: Callable[[Connection], object]) -> None:
        """Does not wait for the commit, or report its failure. Every later read and write follows it."""
        self._deferred_writes.add(change)
        self._work_register.tell(WorkRegister.apply_transaction, change)

    async def write[**P, R](
        self, change: Callable[Concatenate[Connection, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        return await self._work_register.ask(
            WorkRegister.apply_transaction, lambda db: change(db, *args, **kwargs)
        )

    async def record_result(self, result: DeliveryResult) -> None:
        await self._work_register.ask(WorkRegister.record_result, result)

    async def try_record_result(self, result: DeliveryResult) -> DeliveryResult:
        """Returns `result`, with `unrecorded` set if the write failed."""
        try:
            await self.record_result(result)
        except Refusal as refusal:
            log.error("cannot record that %s is %s: %s", result.delivery_id, result.delivery, refusal)
            return evolve(result, store_error=str(refusal))
        return result

    def watch_for_proofs(self, session: str) -> None:
        self._work_register.tell(WorkRegister.watch_for_proofs, session)
