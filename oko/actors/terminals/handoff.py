"""Decides whether the dispatcher or the terminal's actor records a new message's result."""

from attrs import define

from oko.core.delivery.state import OutgoingMessage


@define(eq=False)
class MessageHandoff:
    """A handler outlives an ask that timed out. Of `try_claim` and `try_revoke`, only the first succeeds."""

    message: OutgoingMessage
    _is_claimed: bool = False
    _is_revoked: bool = False

    def try_claim(self) -> bool:
        """The terminal's actor calls this before it holds or sends the message."""
        self._is_claimed = not self._is_revoked
        return self._is_claimed

    def try_revoke(self) -> bool:
        """True if the message has not reached the agent, and now never will."""
        self._is_revoked = not self._is_claimed
        return self._is_revoked
