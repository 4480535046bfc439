"""Synchronization primitives that wait without polling."""

import math
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager

import trio


async def run_concurrently[T](job: Callable[[T], Awaitable[object]], items: Iterable[T], limit: int) -> None:
    """Runs `job` on each item, at most `limit` at a time. `items` is consumed as workers become free."""
    pending_items = iter(items)

    async def run_worker() -> None:
        for item in pending_items:
            await job(item)

    async with trio.open_nursery() as nursery:
        for _ in range(limit):
            nursery.start_soon(run_worker)


class ConditionSignal:
    """Lets tasks wait for a condition that another task may make true."""

    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()

    def notify_all(self) -> None:
        if self._waiters:
            self._waiters.unpark_all()

    async def wait_until[T](self, predicate: Callable[[], T | None], seconds: float = math.inf) -> T | None:
        """Returns the first truthy result of `predicate`, or its result after `seconds`."""
        if result := predicate():
            return result
        with trio.move_on_after(seconds):
            while True:
                await self._waiters.park()
                if result := predicate():
                    return result
        return predicate()


class WakeupTimer:
    """Wakes one task at the earliest scheduled deadline. Scheduling causes no task switch."""

    def __init__(self) -> None:
        self._sleep_scope = trio.CancelScope()

    def schedule_in(self, delay_seconds: float) -> None:
        deadline = trio.current_time() + delay_seconds
        if deadline < self._sleep_scope.deadline:
            self._sleep_scope.deadline = deadline

    async def wait(self) -> None:
        with self._sleep_scope:
            await trio.sleep_forever()
        self._sleep_scope = trio.CancelScope()


class PriorityGate:
    """Delays low-priority work, for a bounded time, while high-priority work runs."""

    def __init__(self) -> None:
        self._holder_count = 0
        self._deadline = -math.inf
        self._release_signal = ConditionSignal()

    @contextmanager
    def hold_priority(self, seconds: float) -> Iterator[None]:
        self._holder_count, self._deadline = self._holder_count + 1, trio.current_time() + seconds
        try:
            yield
        finally:
            self._holder_count -= 1
            self._release_signal.notify_all()

    async def wait_for_release(self) -> None:
        await self._release_signal.wait_until(
            lambda: not self._holder_count, max(self._deadline - trio.current_time(), 0)
        )
