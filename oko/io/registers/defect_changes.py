"""The transactions of a defect's life cycle. Each returns the defect's resulting detail."""

from collections.abc import Collection, Iterable, Mapping
from sqlite3 import Connection

from attrs import asdict, evolve

from oko.core.errors import Refusal
from oko.core.governance.defect_detail import DefectDetail
from oko.core.governance.defects import Defect, DefectNote, DefectReport, DefectState, NoteKind
from oko.core.governance.standing import AttributionResult, ScorecardEntryKind
from oko.io.registers import defects, deliveries, scorecard, work


def read_detail(db: Connection, defect_id: str) -> DefectDetail:
    defect = defects.get_defect(db, defect_id)
    return DefectDetail(
        **asdict(defect, recurse=False),
        holders=list(defects.get_holders(db, defect_id)) if defect.state is DefectState.OPEN else [],
        notes=defects.list_notes(db, defect_id),
        marks=scorecard.list_defect_entries(db, defect_id),
        interventions=deliveries.list_defect_deliveries(db, defect_id),
    )


def read_with_holders(db: Connection, defect_id: str) -> tuple[Defect, Collection[str]]:
    return defects.get_defect(db, defect_id), defects.get_holders(db, defect_id)


def record_defect(
    db: Connection, report: DefectReport, attribution: AttributionResult | None, author: str, timestamp: str
) -> DefectDetail:
    defect = defects.record_defect(db, report, author, timestamp)
    if attribution:
        _record_claim(db, defect.id, attribution, "charge", author, timestamp)
    return read_detail(db, defect.id)


def add_notes(db: Connection, defect_id: str, notes: Iterable[DefectNote]) -> DefectDetail:
    for note in notes:
        defects.add_note(db, defect_id, note)
    return read_detail(db, defect_id)


def assign_owner(
    db: Connection, defect: Defect, owner: str | None, author: str, timestamp: str
) -> DefectDetail:
    _require_same_owner(db, defect)
    work.assign_defect(db, defect.id, owner, author, timestamp)
    return read_detail(db, defect.id)


def record_repair(
    db: Connection, defect: Defect, transition: DefectNote, attribution: AttributionResult
) -> DefectDetail:
    _require_same_owner(db, defect)
    defects.apply_transition(db, defect.id, transition)
    scorecard.set_entries_lifted(db, defect.id, ScorecardEntryKind.CREDIT)
    _record_claim(db, defect.id, attribution, "credit", transition.by, transition.at)
    return read_detail(db, defect.id)


def apply_transition(
    db: Connection, defect: Defect, transition: DefectNote, lifted_by_kind: Mapping[ScorecardEntryKind, bool]
) -> DefectDetail:
    defects.apply_transition(db, defect.id, transition)
    for entry_kind, is_lifted in lifted_by_kind.items():
        scorecard.set_entries_lifted(db, defect.id, entry_kind, is_lifted)
    return read_detail(db, defect.id)


def _record_claim(
    db: Connection,
    defect_id: str,
    attribution: AttributionResult,
    claim_label: str,
    author: str,
    timestamp: str,
) -> None:
    """Adds the claim to the scorecard, and records the result in the defect's history."""
    text = f"no {claim_label}: {attribution.cause}"
    claim = attribution.claim and evolve(attribution.claim, defect=defect_id)
    if claim and (entry := scorecard.record_entry(db, claim, author, timestamp)):
        recipient = entry.session or "nobody"
        text = entry.blocking_reason if entry.trouble else f"{claim_label} {entry.id} to {recipient}"
    defects.add_note(db, defect_id, DefectNote(NoteKind.SCORECARD, text, author, timestamp))


def _require_same_owner(db: Connection, defect: Defect) -> None:
    """`defect` is the record with which the caller's authority was checked."""
    if (owner := defects.get_defect(db, defect.id).owner) != defect.owner:
        description = f"is claimed by session {owner}" if owner else "lost its owner"
        raise Refusal(
            f"defect {defect.id} {description} during this request; see `oko defects show {defect.id}`"
        )
