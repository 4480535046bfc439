"""A seeded sample of benchmarks/broken_stores.py, and corruption that SQLite does not report."""

import os
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from oko.io.registers import database, defects
from oko.io.system.home import Home
from tests.support.ledger.ledgers import Ledger
from tests.support.storage.corruptions import (
    CORRUPTION_CASES,
    CORRUPTION_FUNCTIONS,
    check_corrupt_store,
    get_file_signature,
    overwrite_with_random_bytes,
)
from tests.support.storage.interruptions import WRITE_CASES, check_interrupted_write

pytestmark = pytest.mark.linux  # faults are injected with LD_PRELOAD


def create_sampler(sample_count):
    return lambda changes: random.Random(9).sample(changes, sample_count)


@pytest.mark.parametrize(
    ("write", "fault", "select_points", "has_service"),
    [
        ("replaced role", "kill", list, False),
        ("replaced role", "full", create_sampler(3), False),
        ("first defect", "kill", create_sampler(2), False),
        ("ruling", "full", create_sampler(2), False),
        ("first reading", "kill", create_sampler(2), False),
        ("sweep", "full", create_sampler(2), False),
        ("hooks installed", "kill", create_sampler(5), False),
        ("hooks uninstalled", "full", create_sampler(3), False),
        ("closing", "kill", lambda _: [3], True),
    ],
)
def test_an_interrupted_write_is_atomic_and_can_be_retried(
    fault_home, write, fault, select_points, has_service
):
    assert (
        check_interrupted_write(fault_home, WRITE_CASES[write], fault, select_points, has_service=has_service)
        > 0
    )


@pytest.mark.parametrize(
    ("store", "corruption_kind", "service"),
    [
        *((*case, None) for case in random.Random(9).sample(CORRUPTION_CASES, 6)),
        ("oko.db", "garbled", "before"),
        ("ledger.db", "garbled", None),
        ("hooks.json", "removed", None),
    ],
)
def test_a_corrupt_store_is_reported_and_not_modified(fault_home, store, corruption_kind, service):
    check_corrupt_store(fault_home, store, corruption_kind, service)


@pytest.mark.parametrize("corruption_kind", ["removed", "garbled"])
def test_commits_lost_with_the_wal_are_detected(fault_home, corruption_kind):
    fault_home.reset_home(has_service=True)
    for _ in range(4):
        fault_home.call("defects.record", title="In the log")
    fault_home.kill()
    fault_home.wait_until_exited()
    CORRUPTION_FUNCTIONS[corruption_kind](fault_home.state / "oko.db-wal")
    signature = get_file_signature(fault_home.state / "oko.db")

    for command in ("defects list", "defects record --title Next"):
        assert "lack their newest changes" in fault_home.run_command(command).stderr
    assert get_file_signature(fault_home.state / "oko.db") == signature

    (fault_home.state / "created/oko.db").unlink()
    assert "Second" in fault_home.get_stable_json("defects list")


def test_deleting_the_wal_of_a_running_service_loses_no_commit_and_shutdown_checkpoints(fault_home):
    fault_home.reset_home(has_service=True)
    fault_home.call("defects.record", title="Third")
    (fault_home.state / "oko.db-wal").unlink()
    fault_home.call("defects.record", title="Fourth")
    fault_home.stop_service()

    shutil.copy(fault_home.state / "oko.db", backup := fault_home.directory / "backup.db")
    with closing(sqlite3.connect(backup)) as db:
        assert db.execute("SELECT count(*) FROM defects").fetchone() == (4,)


def test_corruption_with_an_unchanged_mtime_blocks_writes_once_detected(fault_home):
    fault_home.reset_home()
    fault_home.get_stable_json("defects close D2")
    written_at = (path := fault_home.state / "oko.db").stat().st_mtime_ns
    overwrite_with_random_bytes(path)
    os.utime(path, ns=(written_at, written_at))

    assert f"{path} cannot be read" in fault_home.run_command("doctor").stdout
    assert f"{path} cannot be read" in fault_home.run_command("defects close D1").stderr


def test_open_work_is_reloaded_once_the_registers_are_readable(fault_home):
    fault_home.reset_home()
    owner = Ledger(fault_home).create_session("Hello.").session
    fault_home.get_stable_json(f"defects assign D1 --owner {owner}")
    (fault_home.state / "oko.db").chmod(0)
    fault_home.run_successfully("up")
    fault_home.run_successfully("sessions policy run")
    (fault_home.state / "oko.db").chmod(0o600)
    fault_home.call("defects.note", id="D2", text="It names no session.")

    fault_home.wait_until(
        lambda: "stopped with open work" in fault_home.get_signs(owner), "the owner of D1 to be ranked"
    )


def test_hooks_print_rules_on_a_full_disk(fault_home):
    fault_home.reset_home()
    with fault_home.inject_fault("full", call_index=1):
        assert "Never push, lead." in fault_home.run_command("hooks run").stdout


def test_model_settings_of_a_newer_version_are_not_overwritten(fault_home):
    fault_home.reset_home()
    CORRUPTION_FUNCTIONS["newer"](fault_home.state / "model.json")

    assert (
        "upgrade Oko"
        in fault_home.run_command(f"model set --url {fault_home.judge.url} --model other").stderr
    )


def test_the_next_migration_runs_at_the_first_read(fault_home, monkeypatch):
    fault_home.reset_home()
    monkeypatch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, "UPDATE defects SET owner = 'Moved'"))
    registers = database.Database(Home(str(fault_home.home)))

    assert registers.read(defects.get_defect, "D1").owner == "Moved"
    registers.close()
    assert "upgrade Oko" in fault_home.run_command("defects list").stderr
