"""Resolves the deliveries that were in progress when the service stopped or their agent exited."""

from collections.abc import Iterable, Mapping, Sequence
from sqlite3 import Connection

from attrs import frozen

from oko.core.delivery.state import DeliveryStage, DeliveryStatus, OutgoingMessage
from oko.core.delivery.transitions import DeliveryEvent, build_delivery_result, build_refusal
from oko.core.fingerprints import matches_fingerprint
from oko.core.ids import DELIVERY_IDS
from oko.core.terminals import LaunchRecord, describe_exit
from oko.io.registers import deliveries, delivery_results, work
from oko.io.registers.sql import select_column
from oko.io.terminal.input_log import InputCheckpoint, delete_checkpoint, load_checkpoint

_INTERRUPTED_REASON = "Oko was stopped while it typed this; it is not typed again"
_RESTORED_REASON = (
    "the register was put back from a copy, and this may have been typed since; it is not typed again"
)
_CORRUPT_REASON = "its stored text is corrupt; send it again with --text"
_UNRECORDED_REASON = "it accepted the text, and ended before recording it"
_NOT_RESTARTED_REASON = "its agent ended while the text waited: `oko restart` did not start it again"
_NOT_STARTED_REASON = "Oko was stopped before it pressed any key for this; send it again"
_INTERRUPTED_RESTARTS_QUERY = """SELECT DISTINCT terminal FROM deliveries
    JOIN launches ON launches.id = terminal WHERE stage != 'done' AND stage = 'held' AND ending IS NOT NULL"""


@frozen
class RecoveredDeliveries:
    """The delivery state that a terminal's actor restores from its previous instance."""

    held_messages: Sequence[OutgoingMessage] = ()
    interrupted_messages: Sequence[OutgoingMessage] = ()  # possibly in the middle of a paste
    own_draft: OutgoingMessage | None = None
    is_submit_pending: bool = False
    awaits_proof: bool = False


def recover_after_restart(db: Connection, directories: Mapping[str, str]) -> dict[str, RecoveredDeliveries]:
    """`directories` maps each running terminal to its directory. Also resolves other terminals' messages."""
    checkpoints = {terminal: load_checkpoint(directory) for terminal, directory in directories.items()}
    for terminal, checkpoint in checkpoints.items():
        if checkpoint and _mark_unknown_if_restored(db, terminal, checkpoint.last_started_row):
            delete_checkpoint(directories[terminal])
            checkpoints[terminal] = None
    unfinished_query = "SELECT DISTINCT terminal FROM deliveries WHERE stage != 'done'"
    for terminal in select_column(db, f"{unfinished_query} AND stage = 'typing'"):
        if terminal is None:
            _revert_unstarted_deliveries(db, None, last_started_row=0)
        elif terminal not in directories:
            _mark_interrupted(db, terminal)
        elif checkpoint := checkpoints[terminal]:
            _revert_unstarted_deliveries(db, terminal, checkpoint.last_started_row)
    for terminal in select_column(db, _INTERRUPTED_RESTARTS_QUERY):
        refuse_after_failed_restart(db, terminal)
    unfinished_ids = set(select_column(db, unfinished_query))
    return {
        terminal: recover_terminal_deliveries(db, terminal, checkpoint)
        if terminal in unfinished_ids
        else RecoveredDeliveries()
        for terminal, checkpoint in checkpoints.items()
    }


def recover_terminal_deliveries(
    db: Connection, terminal: str, checkpoint: InputCheckpoint | None
) -> RecoveredDeliveries:
    """A message that was being typed is never retyped: the transcript determines its result."""
    interrupted_messages = _mark_interrupted(db, terminal)
    awaited_messages = deliveries.list_unfinished_messages(db, terminal, DeliveryStage.AWAITED)
    draft_id = DELIVERY_IDS.format_id(checkpoint.draft_row) if checkpoint else None
    own_draft = next((message for message in awaited_messages if message.id == draft_id), None)
    return RecoveredDeliveries(
        held_messages=_recover_held_messages(db, terminal),
        interrupted_messages=interrupted_messages,
        own_draft=own_draft,
        is_submit_pending=own_draft is not None
        and own_draft.submit
        and deliveries.get_delivery(db, own_draft.id).delivery.is_pending,
        awaits_proof=bool(awaited_messages),
    )


def finalize_on_exit(db: Connection, ended_launches: Iterable[LaunchRecord]) -> None:
    for launch in ended_launches:
        if not launch.is_restarted:
            reason = f"its agent ended while the text waited: {describe_exit(launch)}"
            _refuse_held_messages(db, launch.id, reason)
        work.record_results(db, delivery_results.build_unconfirmed_results(db, launch.id, _UNRECORDED_REASON))
        _mark_interrupted(db, launch.id)


def transfer_held_messages(db: Connection, old_terminal: str, new_terminal: str) -> None:
    db.execute(
        "UPDATE deliveries SET terminal = ? WHERE stage != 'done' AND stage = 'held' AND terminal = ?",
        (new_terminal, old_terminal),
    )


def refuse_after_failed_restart(db: Connection, terminal: str) -> None:
    """Refuses the held messages of the ended `terminal` that no new terminal has taken over."""
    _refuse_held_messages(db, terminal, _NOT_RESTARTED_REASON)


def _refuse_held_messages(db: Connection, terminal: str, reason: str) -> None:
    held_messages = deliveries.list_unfinished_messages(db, terminal, DeliveryStage.HELD)
    work.record_results(db, [build_refusal(message.id, reason) for message in held_messages])


def _recover_held_messages(db: Connection, terminal: str) -> list[OutgoingMessage]:
    """Refuses each message whose text has changed on disk, and returns the others."""
    intact_messages = []
    for message in deliveries.list_unfinished_messages(db, terminal, DeliveryStage.HELD):
        if matches_fingerprint(message.text, message.fingerprint):
            intact_messages.append(message)
        else:
            work.record_results(db, [build_refusal(message.id, _CORRUPT_REASON)])
    return intact_messages


def _mark_unknown_if_restored(db: Connection, terminal: str, last_started_row: int) -> bool:
    """A register that lacks the last started delivery is an older copy: held messages may have arrived."""
    query = "SELECT 1 FROM deliveries WHERE id = ? AND stage != 'held'"
    if not last_started_row or select_column(db, query, last_started_row):
        return False
    held_messages = deliveries.list_unfinished_messages(db, terminal, DeliveryStage.HELD)
    uncertain_ids = (
        message.id for message in held_messages if DELIVERY_IDS.parse_id(message.id) <= last_started_row
    )
    work.record_results(db, delivery_results.build_unknown_results(uncertain_ids, _RESTORED_REASON))
    return True


def _revert_unstarted_deliveries(db: Connection, terminal: str | None, last_started_row: int) -> None:
    """Deliveries after `last_started_row` had no keystroke. One reported as queued is held again."""
    rows = db.execute(
        """SELECT id, delivery FROM deliveries
           WHERE stage != 'done' AND stage = 'typing' AND terminal IS ? AND id > ?""",
        (terminal, last_started_row),
    )
    results = [
        build_delivery_result(DeliveryEvent.HOLD, DELIVERY_IDS.format_id(row))
        if delivery == DeliveryStatus.QUEUED
        else build_refusal(DELIVERY_IDS.format_id(row), _NOT_STARTED_REASON)
        for row, delivery in rows
    ]
    work.record_results(db, results)


def _mark_interrupted(db: Connection, terminal: str) -> list[OutgoingMessage]:
    messages = deliveries.list_unfinished_messages(db, terminal, DeliveryStage.TYPING)
    results = delivery_results.build_unknown_results(
        (message.id for message in messages), _INTERRUPTED_REASON
    )
    work.record_results(db, results)
    return messages
