"""Reading another program's SQLite database neither changes it nor blocks its writer."""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import trio

from oko.core.entries import Entry
from oko.harness import get_harness
from oko.harness.opencode.database import DATABASE_LAYOUT
from oko.io.transcripts.inventory import TranscriptInventory
from oko.io.transcripts.reader import TranscriptReader
from oko.io.transcripts.roots import TranscriptRoot
from oko.io.transcripts.stores import sqlite_access, transcript_exists
from oko.io.transcripts.stores.base import UnavailableStoreError
from oko.io.transcripts.stores.database import DatabaseStore
from oko.io.transcripts.stores.sqlite_access import run_read
from oko.io.transcripts.watcher import FallbackWatcher
from tests.support.transcripts.opencode_writer import DATABASE_PATH, OpenCodeWriter, open_database
from tests.support.transcripts.readers import read_kinds_and_texts

# POSIX locks belong to a process, so the writer needs its own.
WRITER_SCRIPT = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], timeout=0, autocommit=True)
database.execute("PRAGMA synchronous = OFF")
database.execute("PRAGMA wal_autocheckpoint = 20")
for line in sys.stdin:
    for _ in range(int(line)):
        database.execute("INSERT INTO message VALUES (hex(randomblob(9)), '', 0, 0, zeroblob(999))")
    print(line, end="", flush=True)
"""


@pytest.fixture
def writer(tmp_path):
    return OpenCodeWriter(tmp_path).add_user_message("Hello.").save()


def read_directory(home):
    return {path.name: path.read_bytes() for path in (home / DATABASE_PATH).parent.iterdir()}


def count_messages(run_query):
    return run_query("SELECT count(id) FROM message", ())[0][0]


def start_writer_process(path):
    command = [sys.executable, "-ISc", WRITER_SCRIPT, path]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


def insert_messages(process, count):
    print(count, file=process.stdin)
    assert process.stdout.readline() == f"{count}\n"


@pytest.mark.parametrize("writer_state", ["closed", "open", "killed"])
@pytest.mark.parametrize("mode", [0o755, 0o555])
def test_read_leaves_every_file_unchanged(tmp_path, writer, writer_state, mode):
    path = tmp_path / DATABASE_PATH
    with start_writer_process(path) as process:
        insert_messages(process, 2)
        if writer_state != "open":
            process.kill() if writer_state == "killed" else process.stdin.close()
            process.wait()
        files = read_directory(tmp_path)
        assert len(files) == (1 if writer_state == "closed" else 3)
        path.parent.chmod(mode)
        try:
            assert run_read(str(path), DATABASE_LAYOUT, count_messages) == 3
            assert read_kinds_and_texts(tmp_path, writer.session) == [("user", "Hello.")]
            assert read_directory(tmp_path) == files
        finally:
            path.parent.chmod(0o755)


@pytest.mark.parametrize("has_wal", [False, True])
def test_writer_without_a_busy_timeout_commits_during_a_read(tmp_path, writer, has_wal):
    path, counts = str(tmp_path / DATABASE_PATH), []
    with start_writer_process(path) as process:
        insert_messages(process, int(has_wal))

        def read_around_commits(run_query):
            is_first_attempt = not counts
            counts.append(count_messages(run_query))
            insert_messages(process, 100 * is_first_attempt)  # enough for a checkpoint
            return count_messages(run_query) - counts[-1]

        assert run_read(path, DATABASE_LAYOUT, read_around_commits) == 0
        assert counts == ([2] if has_wal else [1, 101])  # a read with no lock is repeated
    assert list(read_directory(tmp_path)) == ["opencode.db"]  # no lock has kept the writer from its cleanup


@pytest.mark.parametrize(
    "query", ["SELECT value FROM credential", "SELECT slug FROM session", "DELETE FROM part"]
)
def test_only_declared_columns_can_be_read(tmp_path, writer, query):
    with pytest.raises(OSError, match=r"prohibited|not authorized"):
        run_read(str(tmp_path / DATABASE_PATH), DATABASE_LAYOUT, lambda run_query: run_query(query, ()))


def scan_database(inventory, path):
    paths = list(inventory.walk_paths(str(path)))
    for transcript in paths:
        inventory.refresh_path(transcript)
    return paths


def test_change_maps_to_the_affected_sessions_only(tmp_path, writer):
    path, unlogged_writer = tmp_path / DATABASE_PATH, OpenCodeWriter(tmp_path, has_log=False)
    unlogged_writer.add_user_message("Old.").save()
    inventory = TranscriptInventory([TranscriptRoot("opencode", str(path))])
    assert (len(scan_database(inventory, path)), scan_database(inventory, path)) == (2, [])

    for changed_writer in (writer, unlogged_writer):
        changed_writer.add_thinking("Hm.").save()
        assert scan_database(inventory, path) == [str(changed_writer.path)]
    writer.delete_session().save()

    assert scan_database(inventory, path) == [str(writer.path)]
    assert list(inventory.sessions) == [unlogged_writer.session]


def scan_home(home):
    root_paths = get_harness("opencode").transcripts.list_roots({"HOME": str(home)})
    inventory = TranscriptInventory([TranscriptRoot("opencode", path) for path in root_paths])
    for path in root_paths:
        scan_database(inventory, path)
    return inventory


def run_script(home, script):
    with closing(open_database(home)) as database:
        database.executescript(script)


def count_sqlite_steps_for_a_commit(home, session_count, monkeypatch):
    steps, connect = [], sqlite3.connect

    def connect_with_counter(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        return connection

    with closing(open_database(home)) as database, monkeypatch.context() as patches:
        database.execute("CREATE TABLE session_message AS SELECT id AS session_id, 0 AS type FROM session")
        for _ in range(session_count):
            writer = OpenCodeWriter(home).add_user_message("Old.").save(database)
        inventory = scan_home(home)
        writer.add_user_message("New.").save(database)
        child = OpenCodeWriter(home, parentID=writer.session).save(database)
        patches.setattr(sqlite3, "connect", connect_with_counter)
        assert set(scan_database(inventory, home / DATABASE_PATH)) == {str(writer.path), str(child.path)}
    return len(steps)


def test_a_logged_commit_costs_the_same_for_any_session_count(tmp_path, monkeypatch):
    small_count, large_count = (
        count_sqlite_steps_for_a_commit(tmp_path / str(count), count, monkeypatch) for count in (70, 280)
    )

    assert 0 < large_count < small_count + 20  # a seek that ends at an index's last entry saves a step


@pytest.mark.parametrize("seed", range(6))
def test_inventory_matches_a_new_one_after_any_commits(tmp_path, seed):
    """Several changes between two scans can cancel out in a count, and a deletion frees row ids."""
    generator, writers, inventory = random.Random(seed), [], scan_home(tmp_path)
    with closing(open_database(tmp_path)) as database:
        for _ in range(30):
            for action in generator.choices(
                ["create", "append", "delete"], [3, 3, 2], k=generator.randint(1, 3)
            ):
                if action == "create" or not writers:
                    fields = {"parentID": generator.choice(writers).session} if writers and seed % 2 else {}
                    has_log = seed < 4 or generator.random() < 0.8
                    writers.append(
                        OpenCodeWriter(tmp_path, has_log=has_log, **fields)
                        .add_user_message("A.")
                        .save(database)
                    )
                elif action == "append":
                    generator.choice(writers).add_user_message("B.").save(database)
                else:
                    writers.pop(generator.randrange(len(writers))).delete_session().save(database)
            scan_database(inventory, tmp_path / DATABASE_PATH)

            assert inventory.signatures == scan_home(tmp_path).signatures


def test_change_whose_refresh_failed_or_was_abandoned_is_yielded_again(tmp_path, writer, monkeypatch):
    path, inventory = tmp_path / DATABASE_PATH, scan_home(tmp_path)

    def refuse_read(*arguments):
        raise UnavailableStoreError

    writer.add_user_message("New.").save()
    assert next(inventory.walk_paths(str(path))) == str(writer.path)
    with monkeypatch.context() as patches:
        patches.setattr(DatabaseStore, "read_signature", refuse_read)
        for transcript in inventory.walk_paths(str(path)):
            assert inventory.refresh_path(transcript)

    assert (scan_database(inventory, path), scan_database(inventory, path)) == ([str(writer.path)], [])


def test_first_change_to_a_dormant_session_without_a_log_is_listed(tmp_path):
    with closing(open_database(tmp_path)) as database:
        writers = [OpenCodeWriter(tmp_path, has_log=False, now=1e9 + 999 * index) for index in range(40)]
        for session_writer in writers:
            session_writer.add_user_message("Old.").add_answer("Done.").save(database)
        inventory = scan_home(tmp_path)

        writers[0].add_thinking("Hm.").save(database)  # leaves the session's row unchanged

        assert scan_database(inventory, tmp_path / DATABASE_PATH) == [str(writers[0].path)]


def test_new_record_lies_beyond_the_size_of_a_session_with_unfinished_messages(tmp_path):
    writer = OpenCodeWriter(tmp_path, has_log=False)
    for _ in range(3):
        writer.add_user_message("Old.").add_thinking("Hm.").response = None  # as after a kill
    inventory = scan_home(writer.save().home)
    history_bytes = inventory.get_total_bytes(writer.session)
    writer.add_user_message("New.").save()

    records = TranscriptReader(*inventory.sources.values()).read_records()

    new_events = (event for offset, events in records if offset >= history_bytes for event in events)
    assert [event.text for event in new_events if type(event) is Entry] == ["New."]


@pytest.mark.parametrize(
    ("table", "script"),
    [
        (
            "session_v2",
            """CREATE TABLE session_v2 AS SELECT id, time_updated FROM session;
            INSERT INTO session_v2 VALUES ('ses_new', 1)""",
        ),
        (
            "session_message",
            """CREATE TABLE session_message (session_id, type);
            INSERT INTO session_message VALUES ('ses_a', 'user'), ('ses_a', 'user'), ('ses_b', 'system')""",
        ),
    ],
)
def test_sessions_in_unsupported_tables_are_named_and_hide_no_deletion(tmp_path, writer, table, script):
    path = str(tmp_path / DATABASE_PATH)
    run_script(tmp_path, script)
    inventory = scan_home(tmp_path)
    assert inventory.read_errors[path].cause.endswith(f"{table}; sessions with records there: 1")
    assert (list(inventory.sessions), inventory.list_failed_paths()) == ([writer.session], [])

    writer.delete_session().save()
    scan_database(inventory, path)

    assert (inventory.sessions, list(inventory.read_errors)) == ({}, [path])


@pytest.mark.parametrize(
    ("project", "project_age", "document_age", "is_listed"),
    [("p1", 9, 5, False), ("p2", 9, 5, True), ("p1", 1, 5, True), ("p1", 9, -5, True)],
    ids=["imported", "project-skipped", "import-skipped", "downgraded"],
)
def test_document_of_a_deleted_session_is_not_listed(tmp_path, project, project_age, document_age, is_listed):
    first_use = (writer := OpenCodeWriter(tmp_path).save()).milliseconds
    run_script(tmp_path, f"UPDATE project SET time_created = {first_use - project_age * 10_000}")
    path = (tmp_path / DATABASE_PATH).parent / f"storage/session/{project}/ses_old.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"id": "ses_old", "time": {"updated": first_use - document_age * 10_000}}))

    assert list(scan_home(tmp_path).sessions) == [writer.session, *["ses_old"] * is_listed]


def test_session_of_a_locked_database_exists_without_a_retry(tmp_path, writer, monkeypatch):
    path, delays = str(writer.path), []

    def refuse_lock(*arguments):
        raise BlockingIOError

    with closing(open_database(tmp_path)) as database:
        writer.delete_session().save(database)
        with monkeypatch.context() as patches:
            patches.setattr(sqlite_access.fcntl, "lockf", refuse_lock)
            patches.setattr(sqlite_access.time, "sleep", delays.append)
            assert (transcript_exists(path), delays) == (True, [])
    assert not transcript_exists(path)


@pytest.mark.parametrize("cause", ["not a database", "no such table: session", "no -shm file"])
def test_unreadable_database_is_named_and_keeps_its_sessions(tmp_path, writer, cause):
    path = tmp_path / DATABASE_PATH
    inventory = TranscriptInventory([TranscriptRoot("opencode", str(path))])
    scan_database(inventory, path)
    if cause == "not a database":
        path.write_bytes(b"corrupt" * 999)
    elif cause == "no -shm file":
        shutil.copy(path, f"{path}-wal")
    else:
        with closing(open_database(tmp_path)) as database:
            database.execute("ALTER TABLE session RENAME TO conversation")
    files = read_directory(tmp_path)

    scan_database(inventory, path)

    assert cause in inventory.read_errors[str(path)].cause
    assert (list(inventory.sessions), read_directory(tmp_path)) == ([writer.session], files)


async def test_wal_event_is_reported_several_times_and_then_no_more(tmp_path, writer, autojump_clock):
    path = str(tmp_path / DATABASE_PATH)
    (snapshots := (tmp_path / DATABASE_PATH).with_name("snapshot")).mkdir()
    autojump_clock.autojump_threshold = 0.05
    reports = []
    with closing(FallbackWatcher()) as watcher:
        watcher.add_root(path, is_database=True)
        (snapshots / "HEAD").touch()
        os.close(os.open(f"{path}-wal", os.O_CREAT))
        with trio.move_on_after(10):
            while True:
                reports.append(await watcher.wait_for_changes())
    assert reports == [{path}] * 8
