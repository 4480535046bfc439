"""Transcripts that were compressed, moved, copied or restored from a backup."""

import gzip
import os
import time
from compression import zstd

import pytest

from oko.core.entries import TranscriptSource
from oko.io.transcripts.reader import TranscriptReader
from tests.support.transcripts.malformed_transcripts import receive_next_texts, subscribe_to_messages
from tests.support.transcripts.readers import (
    get_recent_timestamp,
    list_agents_by_session,
    list_message_texts,
    read_kinds_and_texts,
    read_next_text,
    read_session_entries,
    run_complete_search,
    search_match_texts,
)
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter, OmpWriter

SECONDS_PER_DAY = 86400


def compress_file(path, suffix=".zst", directory=None):
    archive = (directory or path.parent) / f"{path.name}{suffix}"
    archive.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = archive.with_suffix(".tmp")
    temporary_path.write_bytes((zstd if suffix == ".zst" else gzip).compress(path.read_bytes()))
    return temporary_path.rename(archive)


def copy_to_another_project(claude):
    copy = claude.path.parent.with_name("-backup") / claude.path.name
    copy.parent.mkdir()
    return claude.path.copy(copy)


@pytest.mark.parametrize(
    ("writer_class", "suffix", "directory"),
    [(CodexWriter, ".zst", ".codex/sessions/2026"), (OmpWriter, ".gz", ".omp/agent/archive/sessions/p")],
)
def test_an_archive_is_read_like_its_original(oko, writer_class, suffix, directory):
    writer = (
        writer_class(oko.home, now=get_recent_timestamp())
        .add_user_message("needle one")
        .add_answer("filler " * 99_000)
    )
    writer.add_user_message("needle two").add_answer("done").save()
    expected_entries = read_session_entries(oko.home, writer.session)
    compress_file(writer.path, suffix, oko.home / directory)
    assert read_session_entries(oko.home, writer.session) == expected_entries  # while both files exist

    writer.path.unlink()

    assert read_session_entries(oko.home, writer.session) == expected_entries
    assert search_match_texts(oko, "needle") == ["needle two", "needle one"]
    assert list_agents_by_session(oko)[writer.session]["tokens"]["output"] == 10


@pytest.mark.parametrize("suffix", [".zst", ".gz"])
@pytest.mark.parametrize("apply_corruption", [lambda data: data[:-20], lambda data: b"junk" + data])
def test_a_corrupt_archive_is_reported_as_unread(oko, suffix, apply_corruption):
    codex = CodexWriter(oko.home, now=get_recent_timestamp()).add_user_message("needle").save()
    archive = compress_file(codex.path, suffix)
    archive.write_bytes(apply_corruption(archive.read_bytes()))
    codex.path.unlink()

    for reply in (run_complete_search(oko, "needle"), oko.get_json("sessions", "agents")):
        (row,) = reply["unread"]
        assert (row["source"], row["cause"].partition(":")[0]) == (
            str(archive),
            "its compressed data is corrupt",
        )


def test_an_archive_above_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("oko.io.transcripts.archives.MAX_DECOMPRESSED_BYTES", 1 << 20)
    archive = compress_file(CodexWriter(tmp_path).add_user_message("x" * (1 << 20)).save().path)

    with pytest.raises(OSError, match="decompresses to more than 1 MiB"):
        list(TranscriptReader(TranscriptSource(str(archive), "codex", "session")).read_records())


def test_an_archive_can_be_read_in_batches(tmp_path):
    codex = CodexWriter(tmp_path)
    for index in range(50):
        codex.add_user_message(f"task {index}").add_answer("done")
    reader = TranscriptReader(TranscriptSource(str(compress_file(codex.save().path)), "codex", codex.session))
    events = []

    while not reader.cursor.at_end:
        events += reader.read_events(500)

    assert events == list(
        TranscriptReader(TranscriptSource(str(codex.path), "codex", codex.session)).read_events()
    )


@pytest.mark.parametrize("is_compressed", [False, True])
def test_followers_receive_no_duplicates_after_a_move(oko, is_compressed):
    codex = (
        CodexWriter(oko.home, now=get_recent_timestamp()).add_user_message("old").add_answer("done").save()
    )
    destination_path = codex.path.with_name(codex.path.name.replace("T08", "T09"))
    if is_compressed:
        archive = compress_file(codex.path)
        codex.path.rename(codex.path.with_suffix(".tmp"))
    follow_command = ("sessions", "messages", codex.session, "--follow", "--json", "--last", 1)
    with subscribe_to_messages(oko, codex.session) as feed, oko.spawn(*follow_command) as process:
        assert read_next_text(process) == "done"
        codex.path = (codex.path.with_suffix(".tmp") if is_compressed else codex.path).rename(
            destination_path
        )
        if is_compressed:
            archive.unlink()

        codex.add_user_message("new").save()

        assert receive_next_texts(feed) == [read_next_text(process)] == ["new"]


@pytest.mark.parametrize("has_service", [False, True])
def test_a_backup_in_the_same_directory_counts_once(oko, has_service):
    claude = (
        ClaudeWriter(oko.home, now=get_recent_timestamp())
        .add_user_message("word one")
        .add_answer("done")
        .save()
    )
    backup = copy_to_another_project(claude)
    if has_service:
        oko.get_output("up")
    claude.add_user_message("word two").add_answer("done").save()
    os.utime(backup)

    assert list_message_texts(oko, claude.session, "--kind", "user") == ["word one", "word two"]
    assert search_match_texts(oko, "word") == ["word two", "word one"]
    assert list_agents_by_session(oko)[claude.session]["tokens"]["output"] == 10
    claude.path.unlink()
    assert search_match_texts(oko, "word") == ["word one"]


def test_a_copy_that_diverged_is_reported_as_unread(oko):
    claude = ClaudeWriter(oko.home, now=get_recent_timestamp()).add_user_message("shared").save()
    original_path, copy = claude.path, copy_to_another_project(claude)
    claude.add_user_message("only in the original").save()
    os.utime(original_path, (get_recent_timestamp(),) * 2)
    claude.path = copy
    claude.add_user_message("latest").save()

    assert list_message_texts(oko, claude.session) == ["shared", "latest"]
    for command in (("agents",), ("messages", claude.session)):
        assert [row["source"] for row in oko.get_json("sessions", *command)["unread"]] == [str(original_path)]


def test_other_jsonl_files_under_a_root_are_not_transcripts(oko):
    claude, omp = (
        writer_class(oko.home, now=get_recent_timestamp()).add_user_message("go").save()
        for writer_class in (ClaudeWriter, OmpWriter)
    )
    for path in (
        claude.path.with_suffix("") / "tool-results/output.jsonl",
        claude.path.with_suffix(".orphaned-1.jsonl"),
        omp.path.with_suffix("") / "changes.jsonl",
        omp.path.with_suffix("") / "local/rows.jsonl",
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"row": 1}\n')

    assert list_agents_by_session(oko).keys() == {claude.session, omp.session}
    assert read_kinds_and_texts(oko.home, omp.session) == [("user", "go")]


def test_a_restored_session_has_the_state_of_its_records_age(oko):
    for age_days in (2, 365):
        now = time.time() - age_days * SECONDS_PER_DAY
        ClaudeWriter(oko.home, f"open{age_days}", now=now).add_user_message("go").add_tool_call(
            "c", "make"
        ).save()
        ClaudeWriter(oko.home, f"answered{age_days}", now=now).add_user_message("go").add_answer(
            "done"
        ).save()

    states = {session: agent["state"] for session, agent in list_agents_by_session(oko).items()}

    assert states == {"open2": "ended", "answered2": "idle", "open365": "ended", "answered365": "ended"}
