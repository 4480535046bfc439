"""Text that was deleted or edited out of a transcript is removed from the index and the listings."""

import os
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from oko.core.entries import TranscriptSource
from oko.io.index import store as store_module
from oko.io.index.store import IndexStore
from oko.io.index.text_writer import index_batch
from oko.io.system.home import Home
from tests.support.polling import poll_until
from tests.support.transcripts.readers import get_recent_timestamp, list_agents_by_session, search_match_texts
from tests.support.transcripts.writers import ClaudeWriter, PiWriter

# FTS5 stores a term without the prefix that it shares with the previous one, so only the end is searched for.
SECRET_TEXT, SECRET_SUFFIX, REDACTED_TEXT = "zq81hunter2xylophone", b"hunter2xylophone", "r" * 20
PADDING_TEXT = " ".join(f"w{number}" for number in range(40_000))


def find_files_with_secret(oko):
    names = []
    for path in oko.state.glob("index.db*"):
        with suppress(FileNotFoundError):  # a temporary file of the service
            if SECRET_SUFFIX in path.read_bytes():
                names.append(path.name)
    return names


def redact_in_place(path):
    with path.open("r+b") as file:
        file.write(path.read_bytes().replace(SECRET_TEXT.encode(), REDACTED_TEXT.encode()))


def query_index(oko, query):
    with closing(sqlite3.connect(f"file:{oko.state}/index.db?mode=ro", uri=True)) as database:
        return database.execute(query).fetchone()[0]


@pytest.mark.parametrize("has_service", [False, True])
@pytest.mark.parametrize("change", ["delete", "edit"])
def test_removed_text_is_erased_from_the_index(oko, has_service, change):
    ClaudeWriter(oko.home).add_user_message("kept").save()
    pi = PiWriter(oko.home).add_user_message(SECRET_TEXT).add_answer(PADDING_TEXT).save()
    if has_service:
        oko.get_output("up")
    assert search_match_texts(oko, SECRET_TEXT) == [SECRET_TEXT]
    assert find_files_with_secret(oko)
    build_id = query_index(oko, "SELECT id FROM build")

    if change == "delete":
        pi.path.unlink()
    else:
        redact_in_place(pi.path)

    if has_service:
        poll_until(lambda: not find_files_with_secret(oko), "the service to erase the text with no search")
    assert search_match_texts(oko, SECRET_TEXT) == []
    assert (find_files_with_secret(oko), search_match_texts(oko, "kept")) == ([], ["kept"])
    if sqlite3.sqlite_version_info >= (3, 43):
        assert query_index(oko, "SELECT id FROM build") == build_id


@pytest.mark.parametrize("change", ["delete", "edit", "edit and append", "delete from a large index"])
def test_a_listing_with_no_service_erases_removed_text(oko, change):
    ClaudeWriter(oko.home).add_user_message("kept").save()
    pi = PiWriter(oko.home).add_user_message(SECRET_TEXT).save()
    os.utime(pi.path, (0, time.time() - 2 * 3600))
    assert search_match_texts(oko, SECRET_TEXT) == [SECRET_TEXT]
    assert find_files_with_secret(oko)
    if change.startswith("delete"):
        pi.path.unlink()
    else:
        redact_in_place(pi.path)
    if change.endswith("append"):
        with pi.path.open("ab") as file:
            file.write(pi.add_user_message("appended").drain_buffer())
    if is_large := change.endswith("large index"):
        os.truncate(oko.state / "index.db", 9 * 2**20)  # SQLite ignores what follows its last page

    list_agents_by_session(oko)

    if is_large:
        poll_until(lambda: not find_files_with_secret(oko), "the detached worker to erase the text")
    assert (find_files_with_secret(oko), search_match_texts(oko, "kept")) == ([], ["kept"])


def test_the_summary_of_a_file_that_was_never_indexed_is_erased(oko):
    pi = (
        PiWriter(oko.home, now=get_recent_timestamp())
        .add_user_message(SECRET_TEXT)
        .add_answer(PADDING_TEXT)
        .save()
    )
    list_agents_by_session(oko)
    assert find_files_with_secret(oko)
    pi.path.unlink()

    assert search_match_texts(oko, SECRET_TEXT) == []
    assert find_files_with_secret(oko) == []


def test_an_index_that_cannot_delete_rows_is_rebuilt(oko, monkeypatch):
    old_schema = store_module._SCHEMA.replace("contentless_delete = 1", "columnsize = 0")
    monkeypatch.setattr(store_module, "_SCHEMA", old_schema)
    retained_writer, deleted_writer = (
        PiWriter(oko.home).add_user_message(text).save() for text in ("kept", SECRET_TEXT)
    )
    sources = [TranscriptSource(str(pi.path), "pi", pi.session) for pi in (retained_writer, deleted_writer)]
    index_batch(IndexStore(Home(str(oko.home))), sources, in_background=False)
    deleted_writer.path.unlink()

    assert search_match_texts(oko, "kept") == ["kept"]
    assert find_files_with_secret(oko) == []


def test_a_moved_file_causes_no_rewrite_of_the_index(oko):
    pi = PiWriter(oko.home).add_user_message(SECRET_TEXT).save()
    assert search_match_texts(oko, SECRET_TEXT) == [SECRET_TEXT]
    moved_path = pi.path.rename(pi.path.parent.parent / pi.path.name)

    list_agents_by_session(oko)
    assert search_match_texts(oko, SECRET_TEXT) == [SECRET_TEXT]
    assert query_index(oko, "SELECT count(*) FROM dropped") == 1  # a rewrite empties the table

    moved_path.unlink()
    assert (search_match_texts(oko, SECRET_TEXT), find_files_with_secret(oko)) == ([], [])


@pytest.mark.parametrize("has_service", [False, True])
def test_a_same_length_edit_is_detected_after_an_append(oko, has_service):
    pi = (
        PiWriter(oko.home, now=get_recent_timestamp())
        .add_user_message(SECRET_TEXT)
        .add_answer(PADDING_TEXT)
        .save()
    )
    if has_service:
        oko.get_output("up")
    assert (
        search_match_texts(oko, SECRET_TEXT)
        == [list_agents_by_session(oko)[pi.session]["title"]]
        == [SECRET_TEXT]
    )

    edited_content = pi.path.read_bytes().replace(SECRET_TEXT.encode(), REDACTED_TEXT.encode())
    with pi.path.open("r+b", buffering=0) as file:
        file.write(edited_content + pi.add_user_message("appended").drain_buffer())

    if has_service:  # the indexer notifies the tailer of the edit
        assert search_match_texts(oko, REDACTED_TEXT) == [REDACTED_TEXT]
        oko.wait_until(lambda: list_agents_by_session(oko)[pi.session]["title"] == REDACTED_TEXT)
    else:
        assert (
            [list_agents_by_session(oko)[pi.session]["title"]]
            == search_match_texts(oko, REDACTED_TEXT)
            == [REDACTED_TEXT]
        )
