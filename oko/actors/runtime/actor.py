"""Actors and the typed references that address them.

A message is a method of the actor with its arguments, so the type checker sees both ends:

    count = await counter.ask(Counter.add, 2)

Messages are handled one at a time, in order. A `Refusal` is raised in the caller. Any other
exception is a crash: the actor is discarded and its supervisor creates a new instance.
"""

from collections.abc import Awaitable, Callable, Coroutine
from inspect import iscoroutine
from typing import Any, ClassVar, Concatenate, overload

import trio
from attrs import Factory, define

from oko.core.errors import Refusal


class ActorDied(Refusal):
    """The actor crashed or stopped before it replied."""


class AskTimedOut(Refusal):
    """No reply arrived within `ask_timeout_seconds`."""


class Actor:
    mailbox_size: ClassVar[int] = 256
    ask_timeout_seconds: ClassVar[float] = 30.0  # includes the time in the mailbox

    async def start(self, nursery: trio.Nursery) -> None:
        """Runs before the first message. Tasks started in `nursery` share the actor's lifetime."""

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        """Runs after `start`, unless the supervisor was opened without `runs_background_tasks`."""

    def close(self) -> None:
        """Releases the resources that `start` acquired, also after a crash."""


_DETACHED_HANDLERS: set[Callable[..., object]] = set()


def detached[Handler: Callable[..., Awaitable[object]]](handler: Handler) -> Handler:
    """Marks a long-running handler. It runs in the actor's nursery and does not block the mailbox."""
    _DETACHED_HANDLERS.add(handler)
    return handler


@define(eq=False)
class _Envelope:
    handler: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    reply_event: trio.Event = Factory(trio.Event)
    reply: Any = None
    refusal: Refusal | None = None

    def set_refusal(self, refusal: Refusal) -> None:
        self.refusal = refusal
        self.reply_event.set()


class Ref[A: Actor]:
    """An actor's address. The reference and its mailbox persist across the actor's restarts."""

    def __init__(self, name: str, actor_type: type[A]) -> None:
        self.name = name
        self.dropped_count = 0
        self._ask_timeout_seconds = actor_type.ask_timeout_seconds
        self._send_channel, self._mailbox = trio.open_memory_channel[_Envelope](actor_type.mailbox_size)
        self._in_flight_envelopes: set[_Envelope] = set()
        self._serving_task: trio.lowlevel.Task | None = None

    @property
    def mailbox_depth(self) -> int:
        return self._send_channel.statistics().current_buffer_used

    @overload
    async def ask[**P, R](
        self, handler: Callable[Concatenate[A, P], Coroutine[Any, Any, R]], *args: P.args, **kwargs: P.kwargs
    ) -> R: ...

    @overload
    async def ask[**P, R](
        self, handler: Callable[Concatenate[A, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R: ...

    async def ask(self, handler: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Returns the reply, or raises the handler's `Refusal`, `ActorDied` or `AskTimedOut`."""
        if trio.lowlevel.current_task() is self._serving_task:
            raise RuntimeError(f"{self.name} asked itself, which would deadlock")
        envelope = _Envelope(handler, args, kwargs)
        try:
            with trio.move_on_after(self._ask_timeout_seconds) as timeout_scope:
                try:
                    self._send_channel.send_nowait(envelope)
                except trio.WouldBlock:
                    await self._send_channel.send(envelope)
                await envelope.reply_event.wait()
        except trio.ClosedResourceError:
            raise ActorDied(f"{self.name} has stopped") from None
        finally:
            envelope.reply_event.set()  # the caller has returned, so a message still queued is skipped
        if timeout_scope.cancelled_caught:
            raise AskTimedOut(f"{self.name} did not answer within {self._ask_timeout_seconds:g} s")
        if envelope.refusal:
            raise envelope.refusal
        return envelope.reply

    def tell[**P](
        self, handler: Callable[Concatenate[A, P], object], *args: P.args, **kwargs: P.kwargs
    ) -> bool:
        """Never blocks. Returns False and increments `dropped_count` if the mailbox is full or closed."""
        try:
            self._send_channel.send_nowait(_Envelope(handler, args, kwargs))
        except trio.WouldBlock, trio.ClosedResourceError:
            self.dropped_count += 1
            return False
        return True

    # The methods below are for the supervisor.

    async def serve_mailbox(self, actor: A, nursery: trio.Nursery) -> None:
        self._serving_task = trio.lowlevel.current_task()
        async for envelope in self._mailbox:
            if envelope.reply_event.is_set():
                continue
            self._in_flight_envelopes.add(envelope)
            if envelope.handler in _DETACHED_HANDLERS:
                nursery.start_soon(self._handle_envelope, actor, envelope)
            else:
                await self._handle_envelope(actor, envelope)

    async def _handle_envelope(self, actor: A, envelope: _Envelope) -> None:
        try:
            reply = envelope.handler(actor, *envelope.args, **envelope.kwargs)
            envelope.reply = await reply if iscoroutine(reply) else reply
        except Refusal as refusal:
            envelope.refusal = refusal
        envelope.reply_event.set()
        self._in_flight_envelopes.discard(envelope)

    def fail_in_flight(self, reason: str) -> None:
        while self._in_flight_envelopes:
            self._in_flight_envelopes.pop().set_refusal(ActorDied(reason))

    def fail_queued_requests(self, reason: str) -> None:
        while self.mailbox_depth:
            self._mailbox.receive_nowait().set_refusal(ActorDied(reason))

    def close(self) -> None:
        reason = f"{self.name} has stopped"
        self.fail_in_flight(reason)
        self.fail_queued_requests(reason)
        self._send_channel.close()
