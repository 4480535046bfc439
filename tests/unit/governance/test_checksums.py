"""A corrupt text of a register is named, and never returned."""

from contextlib import closing

import pytest
from attrs import evolve

from oko.core.errors import Refusal
from oko.core.governance.defects import DefectNote, DefectReport, NoteKind
from oko.core.governance.rulings import OperatorDecision
from oko.core.governance.standing import ScorecardClaim, ScorecardEntryKind
from oko.core.ledger.records import LedgerMessage, MessageKind, ReadingState, build_reading
from oko.core.work.workspace import Workspace
from oko.io.ledger import readings
from oko.io.ledger.database import Ledger, LedgerTransaction
from oko.io.ledger.schema import MIGRATIONS as LEDGER_MIGRATIONS
from oko.io.ledger.status import read_ledger_status
from oko.io.registers import blockers, defects, rulings, scorecard, workspaces
from oko.io.registers.checksums import CORRUPT_TEXT, TEXT_COLUMNS, list_corrupt_records
from oko.io.registers.schema import MIGRATIONS
from oko.io.system.home import Home
from tests.support.storage.memory_register import connect_memory_register

CURRENT_TIME = "2026-01-01T08:00:00Z"


@pytest.fixture(params=["inserted", "migrated"])
def db(request):
    with closing(connect_memory_register()) as db:
        for title in ("Parser", "Lexer \0 żółć"):
            defect = defects.record_defect(
                db, DefectReport(title=title, evidence="a\0b"), "operator", CURRENT_TIME
            )
            defects.assign_defect(db, defect.id, "s", CURRENT_TIME)
            defects.add_note(db, defect.id, DefectNote(NoteKind.NOTE, title, "operator", CURRENT_TIME))
        rulings.record_ruling(
            db,
            OperatorDecision(subjects=("ssh",), said="No.", said_at=CURRENT_TIME),
            "operator",
            CURRENT_TIME,
        )
        blockers.record_blocker(db, "other", "D1", "D2", "The schema", "operator", CURRENT_TIME)
        for identity in "ab":
            claim = ScorecardClaim(
                kind=ScorecardEntryKind.ERROR,
                identity=identity,
                repo="/r",
                commit="c",
                candidates={"s": None},
                file="a.c",
                line=1,
                message="żółć",
            )
            scorecard.record_entry(db, claim, "operator", CURRENT_TIME)
        if request.param == "migrated":
            for table in TEXT_COLUMNS.keys() - {"workspaces"}:  # a later migration creates it
                db.execute(f"ALTER TABLE {table} DROP COLUMN checksum")
            db.executescript(next(script for script in MIGRATIONS if "checksum" in script))
        assert list_corrupt_records(db) == []
        yield db


def test_a_corrupt_defect_and_note_are_replaced_and_affect_no_other(db):
    db.execute("UPDATE defects SET evidence = ? WHERE id = 1", ("a\0c",))
    db.execute("UPDATE notes SET text = 'Parsec' WHERE defect = 1")

    titles = [CORRUPT_TEXT, "Lexer \0 żółć"]
    assert list_corrupt_records(db) == ["D1", "a note of D1"]
    assert [defect.title for defect in defects.list_defects(db, None, None, 9)] == titles
    assert [work_item.title for work_item in defects.list_open_work(db, ["s"])["s"]] == titles
    assert list(defects.list_open_defects_by_session(db, ["s"])["s"].values()) == titles
    assert [defects.list_notes(db, defect)[0].text for defect in ("D1", "D2")] == titles
    assert defects.get_defect(db, "D1").evidence is None


def test_a_corrupt_ruling_is_refused_until_it_is_superseded(db):
    db.execute("UPDATE rulings SET said = 'Go.'")

    assert list_corrupt_records(db) == ["R1"]
    with pytest.raises(Refusal, match="ruling R1 is corrupt"):
        rulings.list_rulings(db)
    assert [ruling.said for ruling in rulings.supersede_ruling(db, "R1", None, "operator", CURRENT_TIME)] == [
        CORRUPT_TEXT
    ]
    assert rulings.list_rulings(db) == []


def test_a_corrupt_blocker_and_charge_are_replaced_and_the_charge_still_counts(db):
    assert blockers.get_blocker(db, "B1").reason == "The schema"
    db.execute("UPDATE blockers SET reason = 'The scheme'")
    db.execute("UPDATE marks SET message = 'other' WHERE id = 1")

    assert list_corrupt_records(db) == ["B1", "C1"]
    assert blockers.list_blockers_by_session(db, ["other"])["other"][0].reason == CORRUPT_TEXT
    assert blockers.clear_blocker(db, "B1", CURRENT_TIME).reason == CORRUPT_TEXT
    assert [scorecard.get_entry(db, entry).message for entry in ("C1", "C2")] == [CORRUPT_TEXT, "żółć"]
    assert scorecard.compute_standings(db, ["s"])["s"].compiler_errors == 2


def test_a_corrupt_workspace_is_never_returned_and_affects_no_other(db):
    first = Workspace(id="w1", name="a", path="/r/a", repository="/r", git_directory="/r/.git", created_at=0)
    for workspace in (first, evolve(first, id="w2"), evolve(first, id="w2", name="b")):
        workspaces.save_workspace(db, workspace)
    db.execute("UPDATE workspaces SET record = replace(record, '/r', '/s') WHERE id = 'w1'")

    assert list_corrupt_records(db) == ["workspace w1"]
    assert list(workspaces.list_current_workspaces(db)) == ["w2"]
    assert list(workspaces.list_changed_workspaces(db, [1, 2])) == ["w2"]
    assert workspaces.list_repositories_since(db, 0) == {"/r"}
    with pytest.raises(Refusal, match="workspace w1 is corrupt"):
        workspaces.get_workspace(db, "w1")


@pytest.mark.parametrize("is_migrated", [False, True])
def test_a_corrupt_task_title_is_replaced_and_the_task_can_be_ended(tmp_path, is_migrated):
    ledger = Ledger(Home(str(tmp_path)), None)
    for number, text in enumerate(("Delete build", "Fix żółć"), 1):
        message = LedgerMessage("s", number, CURRENT_TIME, text)
        reading = build_reading(message, MessageKind.ORDER, "operator", CURRENT_TIME)
        ledger.write(readings.record_reading, reading, message)
    if is_migrated:
        ledger.write(LedgerTransaction.execute_statement, "UPDATE oko_readings SET checksum = 'stale'")
        ledger.write(LedgerTransaction.execute_statement, LEDGER_MIGRATIONS[3][-1])
    statement = "UPDATE oko_readings SET title = 'Delete guild' WHERE number = 1"
    ledger.write(LedgerTransaction.execute_statement, statement)

    assert [task.title for task in ledger.read(readings.list_open_tasks)] == [CORRUPT_TEXT, "Fix żółć"]
    assert read_ledger_status(ledger).corrupt_titles == ["s 1"]
    ended_reading = ledger.write(
        readings.set_reading_state, "s", 1, ReadingState.DONE, "operator", CURRENT_TIME
    )
    assert ended_reading.title == CORRUPT_TEXT
