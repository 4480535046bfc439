"""The ids of the records that a restore or a lost WAL has removed are not issued again."""

import shutil

from tests.support.oko import back_up_state, restore_state
from tests.support.polling import poll_until


def record_defect(oko):
    return oko.get_json("defects", "record", "--title", "Parser")["id"]


def issue_ids(oko):
    """Returns the ids of a new defect, message, instruction, blocker and ruling."""
    defect = record_defect(oko)
    message = oko.send("ex", "Go.", "--defect", defect)["message"]
    oko.wait_for_delivery(message, "submitted")
    oko.wait_until_idle("ex")
    (instruction,) = oko.get_json("instructions", "list")["instructions"]
    oko.run_expecting_error("blockers", "record", "--session", "ex")  # recorded as refused
    (blocker,) = oko.get_json("blockers", "list", "--all")["blockers"]
    ruling = oko.call("rulings.record", text="No SSH.", subjects=["ssh"], by="operator", saidAt="2026-03-04")
    return [defect, message, instruction["id"], blocker["id"], ruling["id"]]


def test_a_deleted_wal_does_not_reissue_an_id(oko):
    assert record_defect(oko) == "D1"
    oko.get_output("up")
    assert record_defect(oko) == "D2"
    oko.kill()
    (oko.state / "oko.db-wal").unlink()
    (oko.state / "created/oko.db").unlink()

    assert [record_defect(oko), record_defect(oko)] == ["D3", "D4"]
    assert "no defect D2" in oko.run_expecting_error("defects", "show", "D2")


def test_a_backup_copied_over_the_state_directory_does_not_reissue_an_id(oko):
    oko.start_team("ex")
    backup = back_up_state(oko)
    assert issue_ids(oko) == ["D1", "M1", "I1", "B1", "R1"]

    restore_state(oko, backup)

    assert issue_ids(oko) == ["D2", "M2", "I2", "B2", "R2"]
    assert [path.name for path in oko.state.glob("created/ids-*")] == ["ids-B2-D2-I2-M2-R2"]


def test_a_replaced_state_directory_does_not_reissue_an_id(oko):
    assert record_defect(oko) == "D1"
    backup = back_up_state(oko)
    assert record_defect(oko) == "D2"

    shutil.rmtree(oko.state)
    backup.rename(oko.state)

    assert record_defect(oko) == "D3"


def test_the_keeper_preserves_the_ids_when_the_markers_are_replaced(oko):
    oko.start_team("ex")
    backup = back_up_state(oko)
    assert issue_ids(oko) == ["D1", "M1", "I1", "B1", "R1"]
    oko.get_output("down")
    (oko.state / "keeper.sock").unlink()
    poll_until((oko.state / "keeper.sock").exists, "the keeper to detect the service's exit")

    (oko.state / "created").rename(oko.home / "replaced")
    (oko.home / ".local/state/oko").rename(oko.home / "removed")
    shutil.copytree(backup / "created", oko.state / "created")
    restore_state(oko, backup)

    assert issue_ids(oko) == ["D2", "M2", "I2", "B2", "R2"]
