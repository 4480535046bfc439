"""The sessions whose usage counts for a work item."""

from oko.core.governance.defects import DefectReport
from oko.io.registers import defects, work
from oko.io.registers.database import get_database
from oko.io.usage.work_items import list_work_starts

NOW = "2026-01-01T00:00:00.000Z"


def test_an_item_preserves_each_former_owner_after_clears_and_a_release(tmp_path):
    def change_owners(db):
        item = defects.record_defect(db, DefectReport(title="A task"), "operator", NOW)
        work.change_owner(db, item, "first", "operator", NOW)
        work.transfer_to_session(db, "first", "second", NOW)
        work.transfer_to_session(db, "second", "third", NOW)
        work.release_work(db, "third", "operator", NOW)
        return list_work_starts(db)

    starts_by_session = get_database(str(tmp_path)).write(change_owners)

    item_ids = {session: [start.id for start in starts] for session, starts in starts_by_session.items()}
    assert item_ids == {"first": ["D1"], "second": ["D1"], "third": ["D1"]}
