"""One-for-one supervision: a crashed actor is restarted after a delay, and no other is affected."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Concatenate, cast

import trio
from attrs import Factory, define, frozen

from oko.actors.runtime.actor import Actor, Ref

log = logging.getLogger(__name__)


@frozen(kw_only=True)
class Backoff:
    """The delay doubles with each consecutive crash. An uptime of `reset_after_seconds` seconds resets it."""

    initial_seconds: float = 0.05
    max_seconds: float = 10.0
    reset_after_seconds: float = 30.0


@frozen
class ActorStatistics:
    name: str
    mailbox: int
    dropped: int
    restarts: int
    last_crash: str | None


@define
class _SupervisedChild:
    ref: Ref[Any]
    build: Callable[[], Actor]
    cancel_scope: trio.CancelScope = Factory(trio.CancelScope)
    restarts: int = 0
    last_crash: str | None = None


class Supervisor:
    def __init__(self, nursery: trio.Nursery, backoff: Backoff, runs_background_tasks: bool) -> None:
        self.runs_background_tasks = runs_background_tasks
        self._nursery = nursery
        self._backoff = backoff
        self._children_by_name: dict[str, _SupervisedChild] = {}

    def spawn[**P, A: Actor](
        self, name: str, cls: Callable[P, A], /, *args: P.args, **kwargs: P.kwargs
    ) -> Ref[A]:
        """Runs the actor `cls(*args)`. Messages wait in its mailbox until it has started."""
        if name in self._children_by_name:
            raise ValueError(f"an actor is already named {name}")
        ref = Ref(name, cast("type[A]", cls))
        child = self._children_by_name[name] = _SupervisedChild(ref, lambda: cls(*args, **kwargs))
        self._nursery.start_soon(self._supervise_child, child, name=name)
        return ref

    def stop_actor(self, ref: Ref[Any]) -> None:
        self._children_by_name.pop(ref.name).cancel_scope.cancel()

    def list_statistics(self) -> list[ActorStatistics]:
        return [
            ActorStatistics(
                name, child.ref.mailbox_depth, child.ref.dropped_count, child.restarts, child.last_crash
            )
            for name, child in self._children_by_name.items()
        ]

    async def _supervise_child(self, child: _SupervisedChild) -> None:
        delay_seconds = self._backoff.initial_seconds
        try:
            with child.cancel_scope:
                while True:
                    started_at = trio.current_time()
                    await self._run_instance(child)
                    if trio.current_time() - started_at >= self._backoff.reset_after_seconds:
                        delay_seconds = self._backoff.initial_seconds
                    await trio.sleep(delay_seconds)
                    delay_seconds = min(delay_seconds * 2, self._backoff.max_seconds)
                    child.restarts += 1
        finally:
            child.ref.close()

    async def _run_instance(self, child: _SupervisedChild) -> None:
        has_started = False
        try:
            actor = child.build()
            try:
                async with trio.open_nursery() as nursery:
                    await actor.start(nursery)
                    if self.runs_background_tasks:
                        actor.start_background_tasks(nursery)
                    has_started = True
                    await child.ref.serve_mailbox(actor, nursery)
            finally:
                actor.close()
        except Exception as crash:
            log.exception("%s crashed", child.ref.name)
            child.last_crash = _describe_crash(crash)
            reason = f"{child.ref.name} crashed and is being restarted: {child.last_crash}"
            child.ref.fail_in_flight(reason)
            if not has_started:  # it may never start, so queued callers get the reason
                child.ref.fail_queued_requests(reason)


def _describe_crash(crash: BaseException) -> str:
    if isinstance(crash, BaseExceptionGroup):
        return "; ".join(map(_describe_crash, crash.exceptions))
    return f"{type(crash).__name__}: {crash}"


@asynccontextmanager
async def open_supervisor(
    backoff: Backoff | None = None, *, runs_background_tasks: bool = True
) -> AsyncIterator[Supervisor]:
    """Leaving the block stops every actor."""
    async with trio.open_nursery() as nursery:
        yield Supervisor(nursery, backoff or Backoff(), runs_background_tasks)
        nursery.cancel_scope.cancel()


class ActorGroup[A: Actor]:
    """A dynamic set of actors of one class, by key. They survive a crash of the actor that spawned them."""

    def __init__(self, supervisor: Supervisor, prefix: str) -> None:
        self._supervisor = supervisor
        self._name_prefix = prefix
        self.refs: dict[str, Ref[A]] = {}

    def ensure_actor[**P](
        self, key: str, cls: Callable[Concatenate[str, P], A], /, *args: P.args, **kwargs: P.kwargs
    ) -> Ref[A]:
        """Returns the actor for `key`, spawned as `cls(key, *args)` if there is none."""
        if key not in self.refs:
            self.refs[key] = self._supervisor.spawn(f"{self._name_prefix} {key}", cls, key, *args, **kwargs)
        return self.refs[key]

    def stop_actor(self, key: str) -> None:
        if ref := self.refs.pop(key, None):
            self._supervisor.stop_actor(ref)
