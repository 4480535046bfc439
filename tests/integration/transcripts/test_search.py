"""`oko sessions search`, and the search index."""

import json
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from oko.io.index.store import IndexStore
from oko.io.system.home import Home
from tests.support.transcripts.readers import (
    get_recent_timestamp,
    kill_process_and_workers,
    run_in_pty,
    search_match_texts,
    write_search_corpus,
)
from tests.support.transcripts.writers import WRITER_CLASSES, ClaudeWriter, CodexWriter, PiWriter

SEARCH_COMMAND = ("sessions", "search")


def test_search_finds_every_entry_kind_of_every_harness(oko):
    for writer_class in WRITER_CLASSES:
        writer = (
            writer_class(oko.home, writer_class.harness)
            .add_user_message("needle")
            .add_thinking("needle")
            .add_tool_call("c", "cd x\nneedle")
        )
        writer.add_tool_result("c", "needle").add_answer("needle").refuse_stop("needle").add_provider_error(
            "needle"
        ).save()

    matches = oko.get_json(*SEARCH_COMMAND, "needle", "--limit", 99)["matches"]

    kinds = ["user", "thinking", "assistant", "tool_result", "assistant", "stop_refusal", "provider_failure"]
    for writer_class in WRITER_CLASSES:
        assert [
            match["kind"] for match in reversed(matches) if match["session"] == writer_class.harness
        ] == kinds


def test_filters_restrict_the_matches_and_sort_the_newest_first(oko):
    ClaudeWriter(oko.home, "early").add_user_message("word one").advance_clock(60).add_answer(
        "word three"
    ).save()
    CodexWriter(oko.home, "late").advance_clock(30).add_user_message("word two").save()

    assert search_match_texts(oko, "word") == ["word three", "word two", "word one"]
    assert search_match_texts(oko, "word", "--session", "EAR") == ["word three", "word one"]
    assert search_match_texts(oko, "word", "--kind", "user") == ["word two", "word one"]
    assert search_match_texts(oko, "word", "--since", "2026-01-01T08:01:02Z") == ["word three"]
    assert oko.get_output(*SEARCH_COMMAND, "word", "--limit", 1).splitlines() == [
        *("2026-01-01T08:01:02.000Z early assistant", "  word three"),
        "these are the newest 1; --limit N shows more",
    ]
    assert oko.get_output(*SEARCH_COMMAND, "absent") == "no matches\n"


def test_an_invalid_search_is_refused(oko):
    assert "requires <words>" in oko.run_expecting_error(*SEARCH_COMMAND, code=2)
    assert "a letter or a digit" in oko.run_expecting_error(*SEARCH_COMMAND, "***", code=2)
    assert "at most 1000 characters" in oko.run_expecting_error(*SEARCH_COMMAND, "x" * 1001, code=2)
    assert "no transcript of session nobody" in oko.run_expecting_error(
        *SEARCH_COMMAND, "x", "--session", "nobody"
    )


@pytest.mark.parametrize("has_service", [False, True])
def test_the_index_tracks_file_changes_and_recovers_from_corruption(oko, has_service):
    if has_service:
        oko.get_output("up")
    pi, deleted_writer = (
        PiWriter(oko.home).add_user_message("word one").save(),
        ClaudeWriter(oko.home).add_user_message("word gone").save(),
    )
    assert len(search_match_texts(oko, "word")) == 2
    pi.add_user_message("word two").save()
    deleted_writer.path.unlink()
    index = oko.state / "index.db"

    def corrupt_index(statement):
        with closing(sqlite3.connect(index)) as database, database:
            database.execute(statement)

    for apply_corruption in (
        lambda: None,
        index.unlink,
        lambda: index.write_bytes(b"junk" * 9999),
        lambda: index.write_bytes(index.read_bytes()[:20_000]),
        lambda: index.write_bytes(index.read_bytes()[:32_768].ljust(index.stat().st_size, b"\xa5")),
        lambda: corrupt_index("UPDATE entries SET offset = 0"),
        lambda: corrupt_index("UPDATE files SET path = 7 WHERE id = 1"),
        lambda: corrupt_index("UPDATE entries SET kind = 'usdr'"),
        lambda: corrupt_index("DELETE FROM build"),
    ):
        apply_corruption()
        assert search_match_texts(oko, "word") == ["word two", "word one"]
    assert index.stat().st_mode & 0o777 == 0o600


@pytest.fixture
def backlog(oko):
    write_search_corpus(oko.home, sessions=12, megabytes=4)


def read_index_progress(oko):
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"file:{oko.state}/index.db?mode=ro", uri=True)) as db,
    ):
        return db.execute("SELECT id, entries_made, entries_dropped FROM build").fetchone()
    return None, 0, 0


def test_a_killed_build_is_resumed(oko, backlog):
    with oko.spawn(*SEARCH_COMMAND, "needle") as process:
        while not (progress_before := read_index_progress(oko))[1]:
            assert process.poll() is None
        kill_process_and_workers(process.pid)

    assert len(search_match_texts(oko, "needle")) == 12
    assert read_index_progress(oko) == (progress_before[0], 12 * 81, 0)


def test_two_commands_can_build_the_index_concurrently(oko, backlog):
    with oko.spawn(*SEARCH_COMMAND, "needle", "--json") as other_process:
        assert len(search_match_texts(oko, "needle")) == 12
        assert len(json.load(other_process.stdout)["matches"]) == 12


def test_a_terminal_shows_a_progress_bar_only_while_the_index_is_cold(oko, backlog):
    cold_output, warm_output = (
        run_in_pty(oko, *SEARCH_COMMAND, "needle", shows_progress_bar=True) for _ in range(2)
    )

    assert "Indexing transcripts" in cold_output
    assert cold_output.endswith(warm_output)
    assert "\x1b" not in warm_output


def test_the_service_responds_during_a_cold_build_and_reports_progress(oko, backlog):
    live_writer = PiWriter(oko.home, now=get_recent_timestamp()).add_user_message("live needle").save()
    store = IndexStore(Home(str(oko.home)))
    store.run_with_recovery(lambda _: None)
    with store.hold_lock():  # blocks every index batch
        oko.get_output("up")
        agents = oko.get_output("sessions", "agents")
        assert live_writer.session in agents
        assert "still indexing (0% of" in agents
        assert oko.get_output(*SEARCH_COMMAND, "needle").startswith("no matches so far\nstill indexing")

    while (reply := oko.call("sessions.search", words="needle"))["indexing"]:
        time.sleep(0.1)  # index workers run at idle priority
    assert len(reply["matches"]) == 13


def test_a_query_matches_across_color_escape_sequences(oko):
    PiWriter(oko.home).add_user_message("\x1b[96ma.ts\x1b[0m:\x1b[93m12\x1b[0m - error").add_user_message(
        "\x1b[96ma.ts\x1b[0m 12"
    ).save()

    assert search_match_texts(oko, "a.ts:12") == ["a.ts:12 - error"]
