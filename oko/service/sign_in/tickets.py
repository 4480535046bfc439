"""Single-use tickets, each of which signs one device in. Unlike the token, one may appear in a link."""

import secrets
from collections import deque

import trio
from attrs import Factory, define, frozen

from oko.core.errors import Refusal
from oko.core.limits import MAX_FAILED_PAIRINGS_PER_MINUTE, MAX_TICKETS
from oko.io.rpc.authentication import hash_secret

TICKET_LIFETIME_SECONDS = 120.0
_FAILURE_WINDOW_SECONDS = 60.0


class RateLimitError(Refusal):
    pass


@frozen
class Ticket:
    is_read_only: bool
    expires_at: float  # on trio's clock


@define(eq=False)
class TicketStore:
    _is_rate_limited: bool
    _tickets_by_hash: dict[str, Ticket] = Factory(dict)
    _failure_times: deque[float] = Factory(lambda: deque(maxlen=MAX_FAILED_PAIRINGS_PER_MINUTE))

    def issue_ticket(self, *, is_read_only: bool = False) -> str:
        """Past MAX_TICKETS, the oldest ticket expires early."""
        if len(self._tickets_by_hash) >= MAX_TICKETS:
            del self._tickets_by_hash[next(iter(self._tickets_by_hash))]
        code = secrets.token_urlsafe(18)
        expires_at = trio.current_time() + TICKET_LIFETIME_SECONDS
        self._tickets_by_hash[hash_secret(code)] = Ticket(is_read_only, expires_at)
        return code

    def redeem_ticket(self, code: str) -> Ticket | None:
        """Raises RateLimitError, and then consumes no ticket."""
        now, failure_times = trio.current_time(), self._failure_times
        if len(failure_times) == failure_times.maxlen and now < failure_times[0] + _FAILURE_WINDOW_SECONDS:
            raise RateLimitError(
                f"{MAX_FAILED_PAIRINGS_PER_MINUTE} pairing attempts failed within a minute; "
                "try again in a minute"
            )
        if (ticket := self._tickets_by_hash.pop(hash_secret(code), None)) and now < ticket.expires_at:
            return ticket
        if self._is_rate_limited:
            failure_times.append(now)
        return None

    def revoke_tickets(self) -> None:
        self._tickets_by_hash.clear()
