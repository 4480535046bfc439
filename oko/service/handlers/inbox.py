"""Handlers that list the inbox and set its read flags."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from attrs import evolve, frozen

from oko.actors.attention.policy import Policy
from oko.actors.inbox.actor import InboxActor
from oko.actors.ledger.open_task_cache import OpenTaskLoader
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.api.inbox import Inbox, InboxCounts, InboxIdsRequest, InboxItems, ListInboxRequest
from oko.api.operation import NoParameters
from oko.core.entries import ReadError
from oko.core.errors import Refusal, UsageError
from oko.core.inbox.items import InboxItem, InboxKind, count_pending_items, sort_items
from oko.core.shell import quote_identifier
from oko.service.context import RequestContext
from oko.service.registry import handles
from oko.service.resolver import SessionResolver

_MIN_PREFIX_LENGTH = 4


@frozen
class InboxHandlers:
    _fleet: FleetState
    _resolver: SessionResolver
    _policy: Ref[Policy]
    _open_tasks: OpenTaskLoader
    _get_inbox: Callable[[], Ref[InboxActor]]  # with no service, it starts after the sources are read

    @handles(Inbox.list)
    async def list_items(self, context: RequestContext, request: ListInboxRequest) -> InboxItems:
        """A session gets only the items of the agents that it drives."""
        errors = await self._load_sources()
        items = await self._list_visible_items(context)
        return InboxItems(sort_items(item for item in items if request.all or item.is_pending), errors)

    @handles(Inbox.count)
    async def count_items(self, context: RequestContext, request: NoParameters) -> InboxCounts:
        """Does not wait for the transcripts to be read, so that a status bar never blocks."""
        return InboxCounts(count_pending_items(await self._list_visible_items(context)))

    @handles(Inbox.read)
    async def mark_read(self, context: RequestContext, request: InboxIdsRequest) -> InboxItems:
        return await self._set_read(request.ids, is_read=True)

    @handles(Inbox.unread)
    async def mark_unread(self, context: RequestContext, request: InboxIdsRequest) -> InboxItems:
        return await self._set_read(request.ids, is_read=False)

    async def _load_sources(self) -> list[ReadError]:
        """Waits for the first policy pass, which reads every source. Returns what could not be read."""
        if (ranking := self._fleet.ranking.get("")) is None:
            try:
                await self._open_tasks.ensure_loaded()
                ranking = await self._policy.ask(Policy.refresh_ranking)
            except Refusal as refusal:
                return [ReadError("the signs", str(refusal))]
        return [*ranking.unread, *ranking.activity_unread]

    async def _list_visible_items(self, context: RequestContext) -> list[InboxItem]:
        is_operator = context.caller.is_operator
        items = await self._get_inbox().ask(InboxActor.list_items, include_delegated=not is_operator)
        if is_operator:
            return items
        return [
            _restrict_item(context, item)
            for item in items
            if context.can_control(self._fleet.get_target(item.agent_key))
        ]

    async def _set_read(self, identifiers: Sequence[str], *, is_read: bool) -> InboxItems:
        """Changes nothing unless every identifier resolves."""
        if not identifiers:
            raise UsageError("ids is empty; it takes at least one item id or agent")
        await self._load_sources()
        items = {item.id: item for item in await self._get_inbox().ask(InboxActor.list_items)}
        selected_items = {}
        for identifier in identifiers:
            exact_item = items.get(identifier)
            for item in [exact_item] if exact_item else await self._find_items(identifier, items.values()):
                selected_items[item.id] = item
        return InboxItems(
            await self._get_inbox().ask(InboxActor.set_read, [*selected_items.values()], is_read)
        )

    async def _find_items(self, identifier: str, items: Iterable[InboxItem]) -> list[InboxItem]:
        """An agent has priority over the start of an item's id."""
        agent_key = None
        with suppress(Refusal):
            agent_key = (await self._resolver.resolve_target(identifier)).key
        if agent_key:
            return [item for item in items if item.agent_key == agent_key]
        matches = [item for item in items if item.id.startswith(identifier)]
        if len(matches) == 1 and len(identifier) >= _MIN_PREFIX_LENGTH:
            return matches
        raise Refusal(f"{identifier!r:.80} names no single inbox item or agent; `oko inbox --all` lists them")


def _restrict_item(context: RequestContext, item: InboxItem) -> InboxItem:
    """Replaces a command that the calling session may not be allowed to run with one that only reads."""
    if item.dialog:
        if item.dialog.answerable and context.supervisors_answer and item.kind is not InboxKind.STARTUP:
            return item
        item = evolve(item, dialog=evolve(item.dialog, answerable=False))
    elif item.kind is not InboxKind.SIGN:
        return item
    label = quote_identifier(context.fleet.get_label(item.agent_key))
    has_screen = (
        context.fleet.is_running(item.agent_key) or context.fleet.get_target(item.agent_key).is_plain_program
    )
    return evolve(
        item,
        command=f"oko sessions screen {label}" if has_screen else f"oko sessions messages {label} --last 3",
    )
