"""A send as the registers store it: one plan, then a record and an optional instruction per target."""

from enum import StrEnum

from attrs import frozen

from oko.core.agent_key import AgentKeyMixin
from oko.core.delivery.state import DeliveryStage, DeliveryStatus, Intervention

NEW_DEFECT = "new"
MODEL_JUDGE = "model"  # the `judged_by` value of a model's verdict


@frozen(kw_only=True)
class Recipient(AgentKeyMixin):
    session: str | None
    terminal: str | None
    follows_successor: bool
    is_executor: bool
    opening: str  # the prefix typed before the sender's text
    fingerprint: str
    coordinate: int
    address: str = ""  # the identifier by which a request between machines names it
    host: str | None = None  # for an executor there, which gets its sender line from that host


@frozen(kw_only=True)
class SendPlan:
    sender: str
    text: str
    recipients: tuple[Recipient, ...]
    submit: bool = True
    now: bool = False
    defect: str | None = None
    assign: bool = False
    intervention: Intervention = Intervention.MESSAGE
    signature: str | None = None  # the name and role of a sender that is a session
    # The newest of the rulings that it was compared with, or 0; None if no recipient is an executor.
    newest_ruling: int | None = None
    request_key: str | None = None  # the idempotency key of another machine's request
    text_of: str | None = None  # the earlier message whose text it resends


def format_sender_line(delivery_id: str, signature: str) -> str:
    """Directly precedes a session's text, which the recipient would otherwise attribute to the operator."""
    return f"[{delivery_id} from agent {signature}; `oko sessions delivery {delivery_id}` confirms it]\n"


@frozen(kw_only=True)
class DeliveryRecord:
    """With a defect, this is one of that defect's interventions."""

    id: str
    target: str | None
    terminal: str | None
    sender: str
    defect: str | None
    intervention: Intervention
    delivery: DeliveryStatus
    stage: DeliveryStage
    cause: str | None
    coordinate: int
    number: int | None
    at: str
    text: str
    opening: str  # the prefix of `text` that Oko added before the sender's text


class InstructionState(StrEnum):
    PENDING = "pending"
    ACTED = "acted"
    IGNORED = "ignored"
    RETRACTED = "retracted"


@frozen(kw_only=True)
class Instruction:
    id: str
    session: str
    defect: str
    state: InstructionState
    reason: str | None  # for its state; if pending, why it is undecided
    judged_by: str | None
    sender: str
    delivery: DeliveryStatus
    taken_by: str  # the session that it was typed to; `session` changes on `/clear`
    coordinate: int
    number: int | None  # its message's number in the transcript, once found
    at: str
    text: str
    opening: str
