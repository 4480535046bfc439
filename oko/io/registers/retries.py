"""The guard that keeps two retries of one failed message from delivering it twice."""

from collections.abc import Iterable
from sqlite3 import Connection

from oko.core.delivery.records import Recipient
from oko.core.delivery.state import DeliveryStatus
from oko.core.delivery.undelivered import LaterCopy
from oko.core.errors import Refusal
from oko.core.ids import DELIVERY_IDS
from oko.io.registers.deliveries import get_delivery


def refuse_repeated_retry(db: Connection, raw_id: str, recipients: Iterable[Recipient]) -> None:
    """Raises if message `raw_id` failed for one of `recipients`, and a later copy may have arrived."""
    original = get_delivery(db, raw_id)
    if not original.delivery.is_retryable:
        return
    for recipient in recipients:
        if not {recipient.session, recipient.terminal} & {original.target, original.terminal} - {None}:
            continue
        if copy := find_later_copy(db, DELIVERY_IDS.parse_id(raw_id), recipient.session, recipient.terminal):
            raise Refusal(
                f"{original.id} was already sent again as {copy.id}, which is {copy.delivery}, so nothing "
                f"was sent; to repeat it all the same, use --text-of {copy.id}"
            )


def find_later_copy(db: Connection, row: int, session: str | None, terminal: str | None) -> LaterCopy | None:
    """Returns the first message after `row` that has its text, and may have reached that agent."""
    rows = db.execute(
        """SELECT deliveries.id, delivery FROM deliveries JOIN sends ON sends.id = send
           WHERE deliveries.id > ?1 AND (session = ?2 OR terminal = ?3) AND submit AND text = (
               SELECT text FROM deliveries JOIN sends ON sends.id = send WHERE deliveries.id = ?1)
           ORDER BY deliveries.id""",
        (row, session, terminal),
    ).fetchall()
    copies = (
        LaterCopy(DELIVERY_IDS.format_id(copy_row), DeliveryStatus(status)) for copy_row, status in rows
    )
    return next((copy for copy in copies if not copy.delivery.is_retryable), None)
