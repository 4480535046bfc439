"""Publish-subscribe events. The publisher never blocks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio


class Topic[E]:
    def __init__(self) -> None:
        self._subscribers: dict[trio.MemorySendChannel[E], Callable[[E], bool]] = {}

    @property
    def subscriber_count(self) -> int:
        return len(self._subscribers)

    def publish_event(self, event: E) -> None:
        for channel, predicate in list(self._subscribers.items()):
            try:
                if predicate(event):
                    channel.send_nowait(event)
            except trio.WouldBlock:
                del self._subscribers[channel]
                channel.close()

    @contextmanager
    def subscribe(
        self, *, backlog: int, event_filter: Callable[[E], bool] = lambda _: True
    ) -> Iterator[trio.MemoryReceiveChannel[E]]:
        """The channel is closed if the subscriber falls more than `backlog` events behind."""
        channel, events = trio.open_memory_channel[E](backlog)
        self._subscribers[channel] = event_filter
        try:
            yield events
        finally:
            self._subscribers.pop(channel, None)
