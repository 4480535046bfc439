"""The life cycle of a delivery: its states, and the one table of the events that change them."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from oko.core.delivery.state import DeliveryResult, DeliveryStage, DeliveryStatus


class DeliveryState(NamedTuple):
    delivery: DeliveryStatus
    stage: DeliveryStage

    def __str__(self) -> str:
        return f"{self.delivery}/{self.stage}"


# The initial state; it remains correct after a crash.
RECORDED_STATE = DeliveryState(DeliveryStatus.UNKNOWN, DeliveryStage.TYPING)
HELD_STATE = DeliveryState(DeliveryStatus.QUEUED, DeliveryStage.HELD)
RELEASED_STATE = DeliveryState(DeliveryStatus.QUEUED, DeliveryStage.TYPING)
ACCEPTED_STATE = DeliveryState(DeliveryStatus.QUEUED, DeliveryStage.AWAITED)
UNKNOWN_STATE = DeliveryState(DeliveryStatus.UNKNOWN, DeliveryStage.AWAITED)
DRAFTED_STATE = DeliveryState(DeliveryStatus.DRAFTED, DeliveryStage.AWAITED)
PASTED_STATE = DeliveryState(DeliveryStatus.TYPED, DeliveryStage.AWAITED)
DRAFT_CLEARED_STATE = DeliveryState(DeliveryStatus.DRAFTED, DeliveryStage.DONE)
PASTE_CLEARED_STATE = DeliveryState(DeliveryStatus.TYPED, DeliveryStage.DONE)
REFUSED_STATE = DeliveryState(DeliveryStatus.REFUSED, DeliveryStage.DONE)
SUBMITTED_STATE = DeliveryState(DeliveryStatus.SUBMITTED, DeliveryStage.DONE)
UNPROVABLE_STATE = DeliveryState(DeliveryStatus.UNCONFIRMED, DeliveryStage.DONE)


class DeliveryEvent(Enum):
    HOLD = auto()  # the agent is busy or starting, or a restart came before the first key
    RELEASE = auto()  # the agent is idle, and the checks of the send still pass
    REFUSE = auto()  # a check failed, it was cancelled, or the agent rejected it or exited
    ACCEPT = auto()  # the agent has the text, and has not yet written it to its transcript
    DRAFT = auto()  # it was pasted, as requested, with no Return
    STOP_BEFORE_RETURN = auto()  # it was pasted, and Return was not safe to press
    MARK_UNKNOWN = auto()  # no proof came, the service or the actor died, or an older database was restored
    RECLAIM = auto()  # the text is still in the composer, or a recovery came before its first key
    CLEAR_DRAFT = auto()
    CLEAR_PASTE = auto()
    PROVE = auto()  # the whole text is in the transcript
    SUBMIT_WITHOUT_PROOF = auto()  # the text and Return were typed into a plain program


class Transition(NamedTuple):
    sources: frozenset[DeliveryState]
    target: DeliveryState


_SENDING_STATES = frozenset({RECORDED_STATE, RELEASED_STATE})
_UNPROVED_STATES = frozenset({ACCEPTED_STATE, UNKNOWN_STATE})

TRANSITIONS: Mapping[DeliveryEvent, Transition] = {
    DeliveryEvent.HOLD: Transition(_SENDING_STATES, HELD_STATE),
    DeliveryEvent.RELEASE: Transition(frozenset({HELD_STATE}), RELEASED_STATE),
    DeliveryEvent.REFUSE: Transition(
        _SENDING_STATES | _UNPROVED_STATES | {HELD_STATE, REFUSED_STATE}, REFUSED_STATE
    ),
    DeliveryEvent.ACCEPT: Transition(_SENDING_STATES, ACCEPTED_STATE),
    DeliveryEvent.DRAFT: Transition(_SENDING_STATES, DRAFTED_STATE),
    DeliveryEvent.STOP_BEFORE_RETURN: Transition(_SENDING_STATES, PASTED_STATE),
    DeliveryEvent.MARK_UNKNOWN: Transition(_SENDING_STATES | _UNPROVED_STATES | {HELD_STATE}, UNKNOWN_STATE),
    DeliveryEvent.RECLAIM: Transition(_UNPROVED_STATES, RECORDED_STATE),
    DeliveryEvent.CLEAR_DRAFT: Transition(frozenset({DRAFTED_STATE}), DRAFT_CLEARED_STATE),
    DeliveryEvent.CLEAR_PASTE: Transition(frozenset({PASTED_STATE}), PASTE_CLEARED_STATE),
    DeliveryEvent.PROVE: Transition(
        _SENDING_STATES | _UNPROVED_STATES | {HELD_STATE, DRAFTED_STATE, PASTED_STATE}, SUBMITTED_STATE
    ),
    DeliveryEvent.SUBMIT_WITHOUT_PROOF: Transition(_SENDING_STATES | {UNKNOWN_STATE}, UNPROVABLE_STATE),
}

_TRANSITION_EDGES = frozenset(
    (source, target) for sources, target in TRANSITIONS.values() for source in sources
)


def is_listed_transition(source: DeliveryState, target: DeliveryState) -> bool:
    return (source, target) in _TRANSITION_EDGES


def build_delivery_result(
    event: DeliveryEvent,
    delivery_id: str,
    cause: str | None = None,
    session: str | None = None,
    coordinate: int | None = None,
    number: int | None = None,
) -> DeliveryResult:
    return DeliveryResult(delivery_id, *TRANSITIONS[event].target, cause, session, coordinate, number)


def build_refusal(delivery_id: str, cause: str, session: str | None = None) -> DeliveryResult:
    return build_delivery_result(DeliveryEvent.REFUSE, delivery_id, cause, session)
