"""Handlers that test the push URLs, and record the operator's presence."""

from attrs import frozen

from oko.actors.runtime.synchronization import run_concurrently
from oko.actors.state.fleet import FleetState
from oko.api.notify import Notify, PushResults
from oko.api.operation import NoParameters
from oko.core.errors import Refusal
from oko.core.inbox.operator_events import OperatorPresent
from oko.core.inbox.push import PushMessage, PushResult
from oko.core.inbox.push_settings import format_url_label
from oko.io.push.sender import PushSender, require_apprise
from oko.io.storage.config import load_config
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.registry import handles

_TEST_MESSAGE = PushMessage("Oko", "This is a test push from oko notify test.")


@frozen
class NotifyHandlers:
    _home: Home
    _fleet: FleetState
    _sender: PushSender

    @handles(Notify.test)
    async def send_test_push(self, context: RequestContext, request: NoParameters) -> PushResults:
        """One attempt for each URL, regardless of the operator's presence and the rate limit."""
        if not (urls := load_config(self._home).notify_urls):
            raise Refusal(f"notifyUrls is not set; list Apprise URLs in {self._home.get_path('config.toml')}")
        require_apprise()
        causes_by_url: dict[str, str | None] = {}

        async def send_to_url(url: str) -> None:
            causes_by_url[url] = await self._sender.send_push(url, _TEST_MESSAGE)

        await run_concurrently(send_to_url, urls, len(urls))
        return PushResults([PushResult(format_url_label(urls, url), causes_by_url[url]) for url in urls])

    @handles(Notify.presence)
    async def record_presence(self, context: RequestContext, request: NoParameters) -> NoParameters:
        """Defers pushes for a minute. A client calls it for a person's input, and never on a timer."""
        self._fleet.operator_events.publish_event(OperatorPresent())
        return request
