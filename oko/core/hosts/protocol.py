"""The values on a link. Within one `LINK_PROTOCOL` they only gain keys, which the other end ignores."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from attrs import Factory, frozen

from oko.core.agents import Agent
from oko.core.delivery.state import DeliveryStage, DeliveryStatus

LINK_PROTOCOL = 1
KEY_RETENTION_SECONDS = 30 * 86400.0  # how long a host stores an idempotency key
ROWS_NOTIFICATION = "link.rows"
DELIVERIES_NOTIFICATION = "link.deliveries"


@frozen(kw_only=True)
class Handshake:
    protocol: int
    version: str
    machine: str


@frozen
class AgentRow:
    agent: Agent
    work_title: str | None = None
    branch: str | None = None


@frozen(kw_only=True)
class RowChanges:
    """Each row is validated alone, so it is untyped here. None removes the row of that key."""

    agents: Mapping[str, Any] = Factory(dict)
    inbox: Mapping[str, Any] = Factory(dict)
    work: Mapping[str, Any] = Factory(dict)
    completes_snapshot: bool = False


@frozen
class DeliveryChanges:
    messages: tuple[str, ...]  # the ids of the deliveries that have changed


class RequestState(StrEnum):
    STARTED = "started"  # with no outcome stored, the service stopped during the request
    FINISHED = "finished"
    FENCED = "fenced"  # it was never received, and a late copy is refused


@frozen
class RequestError:
    code: int
    message: str


@frozen(kw_only=True)
class RequestOutcome:
    result: Any = None
    error: RequestError | None = None


@frozen(kw_only=True)
class LinkedDelivery:
    address: str  # the identifier by which the request named its target
    message: str  # empty for a first text that waits for its agent, and has no record yet
    session: str | None = None
    terminal: str | None = None
    delivery: DeliveryStatus
    stage: DeliveryStage
    cause: str | None = None
    has_inbox_item: bool = False  # the host reports its failure


@frozen(kw_only=True)
class RequestReport:
    """What a host has stored under one idempotency key."""

    state: RequestState
    outcome: RequestOutcome | None = None
    deliveries: tuple[LinkedDelivery, ...] = ()


@frozen(kw_only=True)
class TextRun:
    text: str
    fg: str | None = None
    bg: str | None = None
    bold: bool = False
    faint: bool = False
    italic: bool = False
    underline: bool = False
    inverse: bool = False
    hidden: bool = False
    struck: bool = False


@frozen
class StyledScreen:
    columns: int
    cursor: tuple[int, int] | None
    rows: list[list[TextRun]]


@frozen(kw_only=True)
class ScreenUpdate:
    terminal: str
    digest: str
    text: str | None = None
    styled: StyledScreen | None = None
