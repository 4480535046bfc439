"""Records that Claude Code appends to a transcript a second time."""

import sqlite3
from contextlib import closing

from oko.core.entries import TranscriptSource
from oko.core.token_totals import TokenTotals
from oko.io.transcripts.seek_index import SeekIndex
from tests.support.transcripts.readers import (
    get_recent_timestamp,
    read_session_entries,
    save_and_read_activity,
)
from tests.support.transcripts.writers import ClaudeWriter


def write_history(claude, turn_count):
    """Saves `turn_count` turns and returns their lines in replayed form."""
    claude.save()
    for index in range(turn_count):
        claude.add_user_message(f"task {index}").add_answer("done " * 200)
    history = claude.drain_buffer()
    claude.add_raw_bytes(history).save()
    return history.replace(b'"gitBranch":"main"', b'"gitBranch":"other"')


def test_a_replay_adds_no_entry_no_tokens_and_no_turn(tmp_path):
    claude = ClaudeWriter(tmp_path)
    replay = write_history(claude, 300)
    expected_entries, _ = read_session_entries(tmp_path, claude.session)
    seek_index = SeekIndex(TranscriptSource(str(claude.path), "claude", claude.session)).build_extended()

    activity = save_and_read_activity(
        claude.add_raw_bytes(replay).add_raw_bytes(replay.splitlines(keepends=True)[0])
    )

    assert (activity.tokens, activity.turn_open) == (TokenTotals(3000, 1500), False)
    assert read_session_entries(tmp_path, claude.session) == (expected_entries, [])
    seek_index = seek_index.build_extended()
    assert (len(seek_index), [entry.text for entry in seek_index.read_entries(400, 401)]) == (
        600,
        ["task 200"],
    )


def test_messages_after_a_replay_retain_their_stored_numbers(tmp_path):
    claude = ClaudeWriter(tmp_path)
    claude.add_raw_bytes(write_history(claude, 2)).advance_clock(-3600).add_user_message(
        "task 0"
    ).save()  # new, after a clock change

    entries, _ = read_session_entries(tmp_path, claude.session)

    assert [(entry.number, entry.ordinal) for entry in entries if entry.number] == [(1, 1), (2, 2), (5, 5)]


def test_the_ledger_skips_new_replays_and_accepts_an_already_stored_replay(oko):
    claude = ClaudeWriter(oko.home, now=get_recent_timestamp())
    replay = write_history(claude, 1)
    undetectable_replay = replay.replace(b'"uuid":"', b'"uuid":"x')
    sweep_command = ("tasks", "sweep", "--session", claude.session)
    claude.add_raw_bytes(undetectable_replay).save()
    oko.get_output(*sweep_command)  # stores message 2, as earlier versions did
    claude.path.write_bytes(claude.path.read_bytes().replace(undetectable_replay, replay))
    claude.add_raw_bytes(replay).add_user_message("new task").save()

    oko.get_output(*sweep_command)

    with closing(sqlite3.connect(oko.state / "ledger.db")) as ledger:
        assert ledger.execute("SELECT number FROM oko_messages ORDER BY 1").fetchall() == [(1,), (2,), (4,)]
