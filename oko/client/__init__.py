"""Oko from Python: every method and the feed, typed, blocking or under trio.

oko = Client()
report = oko.sessions.send(id="parser", text="Go on", submit=True)

oko = AsyncClient()
async with oko.feed() as feed:
    async for event in feed: ...
"""

from oko.client import events
from oko.client.asynchronous import AsyncClient
from oko.client.blocking import Client
from oko.core.errors import Forbidden, Refusal, UsageError
from oko.io.rpc.connection import NoService, OutcomeUnknown

__all__ = [
    "AsyncClient",
    "Client",
    "Forbidden",
    "NoService",
    "OutcomeUnknown",
    "Refusal",
    "UsageError",
    "events",
]
