"""Reading a transcript by pages."""

from collections.abc import Sequence

from attrs import frozen

from oko.api.operation import Access, Namespace, Operation, RouteEffect
from oko.core.entries import Kind, ReadError
from oko.core.transcripts.timeline import Timeline


@frozen(kw_only=True)
class TranscriptSelector:
    id: str
    agent: str | None = None  # selects a sub-agent's transcript instead of the session's


@frozen(kw_only=True)
class GetPageRequest(TranscriptSelector):
    start: int | None = None  # counted from 0; with neither this nor `around`, the last page
    around: str | None = None  # a timestamp
    count: int = 100
    quick: bool = False  # return a preview of the last page instead of waiting for the seek index


@frozen
class PageToolCall:
    id: str
    tool: str
    summary: str
    arguments: str


@frozen(kw_only=True)
class PageEntry:
    at: str | None
    kind: Kind
    text: str
    calls: list[PageToolCall]
    tool: str | None
    call: str | None
    error: bool
    agent: str | None
    copied: bool
    from_: str | None
    cut: bool  # truncated; a page of only this entry contains more


@frozen(kw_only=True)
class GetPageResponse:
    session: str
    entries: list[PageEntry]
    agents: list[str]  # its sub-agents
    start: int | None = None  # None for a preview, which has neither positions nor senders
    total: int | None = None
    rewrites: int = 0  # when this changes, positions from earlier pages are invalid
    unread: Sequence[ReadError] = ()


@frozen(kw_only=True)
class GetTimelineRequest(TranscriptSelector):
    spans: int = 60


class TranscriptPagesOperations[T](Namespace[T]):
    page = Operation(
        "sessions.page",
        GetPageRequest,
        GetPageResponse,
        Access.ANY_SESSION,
        cancel_on_disconnect=True,
        is_read_only=True,
    )
    page.add_route(RouteEffect.READ, "id")
    timeline = Operation(
        "sessions.timeline",
        GetTimelineRequest,
        Timeline,
        Access.ANY_SESSION,
        cancel_on_disconnect=True,
        is_read_only=True,
    )
    timeline.add_route(RouteEffect.READ, "id")
