"""Ledger access from the event loop. A database that hangs blocks only these threads."""

from collections.abc import Callable
from typing import Concatenate

import trio
from attrs import frozen

from oko.io.ledger.commit_guard import CommitGuard, current_guard
from oko.io.ledger.database import Ledger, LedgerTransaction, get_ledger
from oko.io.ledger.engines import LedgerUnavailableError
from oko.io.system.home import Home

TIMEOUT_SECONDS = 30.0
_THREAD_LIMITER = trio.CapacityLimiter(8)


@frozen
class LedgerClient:
    _home: Home

    async def run_job[R](self, job: Callable[[Ledger], R], timeout_seconds: float = TIMEOUT_SECONDS) -> R:
        guard = CommitGuard()

        def run_job() -> R:
            current_guard.set(guard)  # in the thread's own copy of the context
            return job(get_ledger(self._home))

        with trio.move_on_after(timeout_seconds):
            return await trio.to_thread.run_sync(run_job, abandon_on_cancel=True, limiter=_THREAD_LIMITER)
        outcome = "" if guard.cancel() else ", and may still apply the change"
        raise LedgerUnavailableError(
            f"the ledger did not answer within {timeout_seconds:g} s{outcome}; `oko doctor` examines it"
        )

    async def read[R, **P](
        self,
        default: R,
        query: Callable[Concatenate[LedgerTransaction, P], R],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Returns `default` if the ledger does not exist; a read does not create it."""
        return await self.run_job(
            lambda ledger: ledger.read(query, *args, **kwargs) if ledger.exists() else default
        )

    async def write[**P, R](
        self, change: Callable[Concatenate[LedgerTransaction, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        return await self.run_job(lambda ledger: ledger.write(change, *args, **kwargs))
