"""The instruction recorded for each message that reached an executor, or may have."""

from collections.abc import Iterable
from sqlite3 import Connection, Row

from oko.core.delivery.records import MODEL_JUDGE, Instruction, InstructionState
from oko.core.delivery.state import DeliveryStatus
from oko.core.errors import Refusal
from oko.core.ids import DEFECT_IDS, INSTRUCTION_IDS
from oko.io.registers.sql import (
    IN_LIST_SQL,
    MESSAGE_BYTES_SQL,
    build_next_id_sql,
    build_record,
    decode_text,
    encode_list,
)

_MAX_ROWS_PER_SESSION = 50  # the newest are examined


def sync_with_deliveries(db: Connection, delivery_rows: Iterable[int]) -> None:
    """Records or retracts each delivery's instruction, according to its current result."""
    values = {"deliveries": encode_list(delivery_rows)}
    db.execute(
        f"""INSERT INTO instructions (id, delivery, session, defect, state)
           SELECT {build_next_id_sql(INSTRUCTION_IDS)} - 1 + row_number() OVER (
                      -- New rows first, so that a conflicting row leaves no gap in the ids.
                      ORDER BY deliveries.id IN (SELECT delivery FROM instructions), deliveries.id),
                  deliveries.id, session, defect, 'pending'
           FROM deliveries JOIN sends ON sends.id = send
           WHERE deliveries.id IN (SELECT value FROM json_each(:deliveries))
             AND instructs AND delivery IN ('submitted', 'unconfirmed', 'queued', 'unknown')
           ON CONFLICT (delivery) DO UPDATE SET state = 'pending', reason = NULL
             WHERE state = 'retracted' AND judged_by IS NULL""",
        values,
    )
    db.execute(
        """UPDATE instructions
           SET state = 'retracted', reason = 'it was not submitted: ' || coalesce(cause, '')
           FROM deliveries
           WHERE deliveries.id = instructions.delivery AND state = 'pending'
             AND deliveries.id IN (SELECT value FROM json_each(:deliveries))
             AND deliveries.delivery IN ('refused', 'typed')""",
        values,
    )


def require_not_retracted(instruction: Instruction) -> None:
    if instruction.state is InstructionState.RETRACTED:
        raise Refusal(f"instruction {instruction.id} is already retracted: {instruction.reason}")


def judge_instruction(
    db: Connection, raw_id: str, state: InstructionState, author: str, reason: str | None
) -> Instruction:
    require_not_retracted(get_instruction(db, raw_id))
    db.execute(
        "UPDATE instructions SET state = ?, judged_by = ?, reason = ? WHERE id = ?",
        (state, author, reason, INSTRUCTION_IDS.parse_id(raw_id)),
    )
    return get_instruction(db, raw_id)


def settle_by_model(
    db: Connection, snapshot: Instruction, state: InstructionState, reason: str
) -> Instruction:
    """A judgement or retraction that was made during the model call takes precedence."""
    current_instruction = get_instruction(db, snapshot.id)
    is_unchanged = (current_instruction.state, current_instruction.judged_by) == (
        snapshot.state,
        snapshot.judged_by,
    )
    return (
        judge_instruction(db, snapshot.id, state, MODEL_JUDGE, reason)
        if is_unchanged
        else current_instruction
    )


def record_undecided_reason(db: Connection, raw_id: str, reason: str) -> None:
    db.execute(
        "UPDATE instructions SET reason = ?1 WHERE id = ?2 AND state = 'pending' AND reason IS NOT ?1",
        (reason, INSTRUCTION_IDS.parse_id(raw_id)),
    )


def list_pending_instructions(
    db: Connection, sessions: Iterable[str], since_time: str
) -> dict[str, list[Instruction]]:
    """Of instructions sent before `since_time`, returns only each session's newest, to save model calls."""
    newest_query = "SELECT id FROM instructions WHERE session = requested.value ORDER BY id DESC LIMIT"
    rows = db.execute(
        f"""SELECT own.id FROM json_each(?) AS requested
            CROSS JOIN instructions AS own ON own.id IN ({newest_query} ?)
            CROSS JOIN deliveries ON deliveries.id = own.delivery CROSS JOIN sends ON sends.id = send
            WHERE state = 'pending' AND deliveries.session = own.session
              AND (at >= ? OR own.id = ({newest_query} 1))""",
        (encode_list(sessions), _MAX_ROWS_PER_SESSION, since_time),
    )
    pending_by_session: dict[str, list[Instruction]] = {}
    for instruction in get_instructions_by_rows(db, [row for (row,) in rows]):
        pending_by_session.setdefault(instruction.session, []).append(instruction)
    return pending_by_session


def list_active_instructions(db: Connection, session: str) -> list[Instruction]:
    """Returns the instructions of `session` that are not retracted and whose defect is still open."""
    clause = """WHERE instructions.session = ? AND instructions.state != 'retracted'
                  AND (SELECT state = 'open' AND instructions.id > released_through
                       FROM defects WHERE id = instructions.defect)"""
    return _select_instructions(db, clause, session)


def transfer_instruction(db: Connection, raw_id: str, session: str) -> None:
    row = INSTRUCTION_IDS.parse_id(raw_id)
    db.execute("UPDATE instructions SET session = ? WHERE id = ?", (session, row))


def get_instruction(db: Connection, raw_id: str) -> Instruction:
    if instructions := get_instructions_by_rows(db, [INSTRUCTION_IDS.parse_id(raw_id)]):
        return instructions[0]
    raise INSTRUCTION_IDS.build_unknown_id_error(raw_id)


def get_instructions_by_rows(db: Connection, rows: Iterable[int]) -> list[Instruction]:
    return _select_instructions(db, f"WHERE instructions.id {IN_LIST_SQL}", encode_list(rows))


def list_instructions(
    db: Connection, session: str | None, defect: str | None, state: InstructionState | None, limit: int
) -> list[Instruction]:
    """Returns the newest `limit` matches, oldest first."""
    filters = {"session": session, "defect": DEFECT_IDS.parse_id(defect) if defect else None, "state": state}
    active_filters = {column: value for column, value in filters.items() if value is not None}
    where_clause = " AND ".join(f"instructions.{column} = ?" for column in active_filters) or "1"
    return _select_instructions(
        db, f"WHERE {where_clause} ORDER BY instructions.id DESC LIMIT ?", *active_filters.values(), limit
    )[::-1]


def _select_instructions(db: Connection, clause: str, *values: object) -> list[Instruction]:
    rows = db.execute(
        f"""SELECT instructions.id, instructions.session, instructions.defect, state, reason, judged_by,
                   sender, deliveries.delivery, deliveries.session AS taken_by, coordinate, number, at,
                   opening, {MESSAGE_BYTES_SQL} AS text
            FROM instructions JOIN deliveries ON deliveries.id = instructions.delivery
            JOIN sends ON sends.id = send {clause}""",
        values,
    )
    return list(map(_parse_instruction, rows))


def _parse_instruction(row: Row) -> Instruction:
    return build_record(
        Instruction,
        row,
        id=INSTRUCTION_IDS.format_id(row["id"]),
        defect=DEFECT_IDS.format_id(row["defect"]),
        state=InstructionState(row["state"]),
        delivery=DeliveryStatus(row["delivery"]),
        text=decode_text(row["text"]),
    )
