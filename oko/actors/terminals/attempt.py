"""One attempt at delivering a message, by keys or by the channel, and its proof in the transcript."""

from collections.abc import Callable

from oko.actors.terminals.screen_monitor import ScreenMonitor
from oko.core.delivery.state import DeliveryResult, OutgoingMessage, PendingProof, find_proof
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result
from oko.core.text import truncate_to_line
from oko.io.system.timeouts import Timeouts

_REREAD_TIMEOUT_SECONDS = 0.1
_QUOTED_ROW_COUNT = 8

ACCEPTED_IN_TURN_REASON = "the running turn accepted it, and reads it at its next step"
ACCEPTED_UNRECORDED_REASON = "it accepted the text, and has not yet written it to its transcript"


class DeliveryAttempt:
    def __init__(self, message: OutgoingMessage, monitor: ScreenMonitor) -> None:
        self.message = message
        self._monitor = monitor
        self._session = monitor.launch.session
        self._pending_proof = PendingProof(message.id, message.fingerprint, monitor.coordinate)

    def build_result(
        self, event: DeliveryEvent, reason: str | None = None, number: int | None = None
    ) -> DeliveryResult:
        return build_delivery_result(
            event, self.message.id, reason, self._session, self._pending_proof.coordinate, number
        )

    def build_unknown_result(self, reason: str, *, quote_screen: bool = False) -> DeliveryResult:
        """`quote_screen` appends the last rows, where a CLI shows why it rejected a message."""
        if quote_screen:
            rows = [row for row in self._monitor.pty_stream.screen.lines if any(map(str.isalnum, row))]
            quoted_rows = "\n".join(truncate_to_line(row, 200) for row in rows[-_QUOTED_ROW_COUNT:])
            reason += f"; it is not typed again. It shows:\n{quoted_rows}"
        return self.build_result(DeliveryEvent.MARK_UNKNOWN, reason)

    async def wait_for_proof(
        self, should_stop: Callable[[], object] = lambda: False
    ) -> DeliveryResult | None:
        """None if the message may still arrive. The wait also ends once `should_stop` returns true."""
        monitor = self._monitor
        await monitor.wait_until(
            lambda: self._find_proof() or monitor.pty_stream.closed or should_stop(), Timeouts.proof
        )
        if not self._find_proof() and self._session:
            monitor.reread_transcript(self._session)  # in case a file event was lost
            timeout_seconds = Timeouts.proof if monitor.pty_stream.closed else _REREAD_TIMEOUT_SECONDS
            await monitor.wait_until(self._find_proof, timeout_seconds)
        if number := self._find_proof():
            return self.build_result(DeliveryEvent.PROVE, number=number)
        if monitor.pty_stream.closed:
            return self.build_unknown_result("it ended before the text was seen in its transcript")
        return None

    @property
    def has_other_message(self) -> bool:
        """Whether the transcript has gained a message other than this complete one."""
        return self._monitor.coordinate > self._pending_proof.coordinate

    def _find_proof(self) -> int | None:
        activity = self._monitor.activity
        return find_proof(self._pending_proof, activity.received) if activity else None
