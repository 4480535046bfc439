"""Notifications."""

from attrs import frozen

from oko.api.operation import Access, Namespace, NoParameters, Operation, Requires
from oko.core.attention.notices import Notification


@frozen
class ListNoticesResponse:
    notices: list[Notification]
    failure: str | None  # of the notify command's last run


class NoticesOperations[T](Namespace[T]):
    notices = Operation(
        "sessions.notices",
        NoParameters,
        ListNoticesResponse,
        Access.NO_SESSION,
        Requires.SERVICE,
        is_read_only=True,
    )
