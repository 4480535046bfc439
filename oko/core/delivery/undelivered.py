"""A text that was reported as `queued` and then failed, and how that is reported."""

import re
from collections.abc import Callable, Sequence

from attrs import frozen

from oko.core.delivery.state import DeliveryStatus
from oko.core.text import truncate_to_line

_PROOF_GRACE_SECONDS = 5.0  # most texts that become `unknown` at a restart are proved within this time
_MAX_LISTED_MESSAGES = 20


@frozen
class LaterCopy:
    """A later message with the same text and target, which may have arrived."""

    id: str
    delivery: DeliveryStatus


@frozen(kw_only=True)
class FailedDelivery:
    id: str
    target: str  # the intended session, or the terminal if it had none
    sender: str
    delivery: DeliveryStatus
    cause: str
    defect: str | None  # only while that defect is open
    excerpt: str
    failed_at: float
    is_notified: bool  # the sending session has been notified
    text: str = ""  # its first 4,000 characters
    host: str | None = None  # of its target
    address: str | None = None  # its target as `NAME@HOST`, if that is on a host
    is_launch_failure: bool = False  # it is the first text of an agent that its host did not launch
    later_copy: LaterCopy | None = None

    @property
    def is_retryable(self) -> bool:
        return self.delivery.is_retryable and self.later_copy is None

    @property
    def reportable_at(self) -> float:
        return self.failed_at + (0.0 if self.delivery.is_retryable else _PROOF_GRACE_SECONDS)

    def describe_failure(self) -> str:
        status_text = "was not delivered" if self.delivery.is_retryable else "may not have arrived"
        if copy := self.later_copy:
            status_text += f" (its later copy {copy.id} is {copy.delivery})"
        return f"{self.id} (“{self.excerpt}”) {status_text}: {truncate_to_line(self.cause, 200)}"


def format_failure_notification(
    texts: Sequence[FailedDelivery],
    get_label: Callable[[str], str],
    format_retry: Callable[[FailedDelivery], str | None],
) -> str:
    """Returns the notification that lists a session's failed messages."""
    lines = ["Texts that you sent were queued, and have failed. `oko sessions cancel ID` dismisses one."]
    for text in texts[:_MAX_LISTED_MESSAGES]:
        if retry := format_retry(text):
            retry_hint = f"To send it again: `{retry}`"
        elif text.is_retryable:
            retry_hint = "You cannot reach that agent now; the operator sees this in the ranking."
        else:
            retry_hint = "Read its messages before you send it again."
        lines.append(f"- To {get_label(text.target)}, {text.describe_failure()}. {retry_hint}")
    if unlisted_ids := [text.id for text in texts[_MAX_LISTED_MESSAGES:]]:
        lines.append(f"- Also {', '.join(unlisted_ids)}; `oko sessions delivery ID` shows each.")
    # A CLI without a channel would attach a mentioned file. `NAME@HOST` is no mention.
    return re.sub(r"(?<![A-Za-z0-9_])@", "＠", "\n".join(lines))
