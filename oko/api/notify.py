"""Push notifications."""

from collections.abc import Sequence

from attrs import frozen

from oko.api.operation import Access, Namespace, NoParameters, Operation
from oko.core.inbox.push import PushResult


@frozen
class PushResults:
    results: Sequence[PushResult]  # in the order of `notifyUrls`


class Notify[T](Namespace[T]):
    test = Operation("notify.test", NoParameters, PushResults, Access.NO_SESSION)
    test.add_command("Send a test push to each URL of notifyUrls, and show its result.")

    presence = Operation("notify.presence", NoParameters, NoParameters, Access.NO_SESSION)
