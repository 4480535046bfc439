"""The handler that lists the active signs and their start times."""

from attrs import frozen

from oko.actors.attention.notifier import Notifier
from oko.actors.runtime import Ref
from oko.api.notices import ListNoticesResponse, NoticesOperations
from oko.api.operation import NoParameters
from oko.service.context import RequestContext
from oko.service.registry import handles


@frozen
class NoticesHandlers:
    _notifier: Ref[Notifier]

    @handles(NoticesOperations.notices)
    async def list_notices(self, context: RequestContext, request: NoParameters) -> ListNoticesResponse:
        """Lists active signs, grouped by agent and start time. An id that the caller has not seen is new."""
        notifications = await self._notifier.ask(Notifier.refresh_notifications)
        return ListNoticesResponse(notifications, await self._notifier.ask(Notifier.get_failure))
