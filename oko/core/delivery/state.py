"""The delivery state of one message to one agent."""

import re
from collections.abc import Collection, Iterable, Iterator
from enum import StrEnum

from attrs import frozen

from oko.core.entries import Entry
from oko.core.errors import UsageError
from oko.core.fingerprints import escape_at_signs
from oko.core.limits import MAX_TEXT_BYTES
from oko.core.text import escape_control_characters
from oko.core.transcripts.activity import ReceivedMessage

COMMAND_ESCAPE_PREFIX = "Message:\n"


class DeliveryStatus(StrEnum):
    SUBMITTED = "submitted"
    UNCONFIRMED = "unconfirmed"  # submitted to a plain program, which has no transcript to prove it
    QUEUED = "queued"
    DRAFTED = "drafted"
    REFUSED = "refused"
    TYPED = "typed"
    UNKNOWN = "unknown"

    @property
    def is_successful(self) -> bool:
        return self in (
            DeliveryStatus.SUBMITTED,
            DeliveryStatus.UNCONFIRMED,
            DeliveryStatus.QUEUED,
            DeliveryStatus.DRAFTED,
        )

    @property
    def is_retryable(self) -> bool:
        """Whether sending the text again cannot deliver it twice."""
        return self in (DeliveryStatus.REFUSED, DeliveryStatus.TYPED)

    @property
    def is_pending(self) -> bool:
        return self in (DeliveryStatus.QUEUED, DeliveryStatus.UNKNOWN)


class DeliveryStage(StrEnum):
    """The remaining work. It is stored before each step, so that a crash never causes retyping."""

    HELD = "held"  # no key was pressed; it is typed when the turn ends
    TYPING = "typing"  # keys may have been sent
    AWAITED = "awaited"  # it may still appear in the transcript
    DONE = "done"


class Intervention(StrEnum):
    MESSAGE = "message"
    REDIRECT = "redirect"
    APPROVAL = "approval"


@frozen(kw_only=True)
class OutgoingMessage:
    """The data that a terminal needs to deliver a message."""

    id: str
    text: str  # exactly as it is typed
    fingerprint: str  # of the text as the harness will record it
    session: str | None  # the intended session; None for the first that the agent opens
    follows_successor: bool = False  # it may also go to a successor of that session, as after `/clear`
    submit: bool
    now: bool = False
    is_automatic: bool = False  # sent by Oko: typed only if the agent is idle and unattended, and never held


@frozen
class DeliveryResult:
    delivery_id: str
    delivery: DeliveryStatus
    stage: DeliveryStage
    cause: str | None = None
    session: str | None = None
    coordinate: int | None = None  # the number of the session's last message before typing
    number: int | None = None  # the number of the message that proves it
    store_error: str | None = None  # why the register does not have this yet


@frozen
class PendingProof:
    delivery_id: str
    fingerprint: str
    coordinate: int


def sanitize_text(text: str) -> str:
    """Normalizes line endings, and escapes characters that a terminal would interpret as keys."""
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise UsageError(
            f"the text is over the limit of {MAX_TEXT_BYTES:,} bytes; put it in a file and send that "
            "file's path"
        )
    text = re.sub("\r\n?|[\u2028\u2029]", "\n", text.removeprefix("\ufeff"))
    if not (text := escape_control_characters(text).rstrip()):
        raise UsageError("the text is empty; --text takes the message, or - to read it from stdin")
    return text


def find_proof(
    pending_proof: PendingProof,
    received_messages: Iterable[ReceivedMessage],
    claimed_numbers: Collection[int] = (),
) -> int | None:
    """Returns the number of the first unclaimed message after the coordinate with the same fingerprint."""
    for message in received_messages:
        is_match = (
            message.number > pending_proof.coordinate and message.fingerprint == pending_proof.fingerprint
        )
        if is_match and message.number not in claimed_numbers:
            return message.number
    return None


def contains_text(messages: Iterable[Entry], text: str, since_time: float) -> bool:
    """Whether a message from `since_time` or later is `text`, alone or after an opening."""
    text = escape_at_signs(text.strip())  # as some CLIs record it
    return any(
        (message.timestamp or since_time) >= since_time
        and f"\n{escape_at_signs(message.text.strip())}".endswith(f"\n{text}")
        for message in messages
    )


def match_late_proofs(
    pending_proofs: Iterable[PendingProof],
    received_messages: Collection[ReceivedMessage],
    claimed_numbers: Iterable[int],
) -> Iterator[tuple[PendingProof, int]]:
    """Each received message proves at most one delivery: the first in `pending_proofs` with its text."""
    used_numbers = set(claimed_numbers)
    for pending_proof in pending_proofs:
        if (number := find_proof(pending_proof, received_messages, used_numbers)) is not None:
            used_numbers.add(number)
            yield pending_proof, number
