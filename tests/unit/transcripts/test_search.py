"""`oko sessions search`, and the search index."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from oko.core.entries import TranscriptSource
from oko.core.errors import Refusal
from oko.core.transcripts.search import SearchQuery
from oko.io.index import page_checksums
from oko.io.index.search import SearchCriteria, search_index
from oko.io.index.store import IndexStore
from oko.io.index.summaries import load_checkpoints
from oko.io.index.text_writer import index_batch, load_contents
from oko.io.system.home import Home
from tests.support.transcripts.writers import PiWriter


@pytest.mark.parametrize(
    ("words", "matching_text", "non_matching_text"),
    [
        ("foo-bar", "run foo-bar now", "foo bar"),
        ("a.py:12", "at src/a.py:12:4", "data.py:12 a.py:123"),
        ('say "hi', 'we say "hi"', "say hi"),
        ("this AND that", "that and this", "this that"),
        ("NOT NEAR(a b) OR", "or not near(a b)", "a b"),
        ("text:x* ^y", "^y text:x*", "y text xy"),
        ("--force", "push --force", "force"),
        ("don't", "DON'T", "don t"),
        ("解析器", "修复解析器的错误", "解析 器"),
        ("東京 api", "東京のAPIです", "京都のapi"),
        ("오류", "오류가 있다", "오후"),
        ("ÉCOLE", "l'école", "ecole"),
        ("привет", "Привет, мир", "приветствие"),
        ("किताब", "यह किताब है", "कातिब"),
        ("snake_case", "my_snake_case", "snake case"),
        ("FAILED", "\x1b[31mFAILED\x1b[0m", "unfailed"),
        ("shipped", "🤖shipped", "reshipped"),
        ('"quick fox"', "the Quick fox", "fox quick"),
        ("\u201cquick fox\u201d ran", "🤖\U0001d4b3 İ ran a quick fox", "quick brown fox ran"),
        ("'no such file'", "error: no such file", "no file such"),
        ('"doesn\'t work, it"', "DOESN\u2019T **work**, `it`", "doesn't work it"),
        ("don\u2019t", "don't", "don t"),
        ('"key":"value"', '{"key":"value"}', "key value"),
    ],
)
def test_a_query_matches_only_complete_tokens(tmp_path, words, matching_text, non_matching_text):
    pi, store = (
        PiWriter(tmp_path).add_user_message(matching_text).add_user_message(non_matching_text).save(),
        IndexStore(Home(str(tmp_path))),
    )
    index_batch(store, [TranscriptSource(str(pi.path), "pi", pi.session)], in_background=False)

    assert [
        match.text
        for match in search_index(store, SearchCriteria(query=SearchQuery.parse(words), limit=9)).matches
    ] == [matching_text]


def test_a_phrase_spans_lines_and_colours_and_an_unpaired_quote_is_literal():
    query = SearchQuery.parse('"two  words" it\'s "" "open')

    assert query.terms == ("two words", "it's", '""', '"open')
    assert SearchQuery.parse('"two words"').extract_snippet("two\n  words") == "two words"
    assert SearchQuery.parse('"two words"').extract_snippet("\x1b[1mtwo\x1b[0m words") == "two words"


def test_a_snippet_contains_the_matched_token():
    snippet = SearchQuery.parse("cat").extract_snippet(
        "concatenate " + "filler " * 99 + "the cat\nsat " + "filler " * 99
    )

    assert snippet.startswith("…")
    assert "the cat sat" in snippet
    assert len(snippet) < 250


@pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 44), reason="quick_check skips FTS5 tables")
def test_verification_detects_overwritten_bytes_inside_the_word_lists(tmp_path):
    pi = PiWriter(tmp_path).add_user_message(" ".join(f"word{number}" for number in range(500))).save()
    store = IndexStore(Home(str(tmp_path)))
    index_batch(store, [TranscriptSource(str(pi.path), "pi", pi.session)], in_background=False)
    store.verify_structure()
    with closing(sqlite3.connect(store.path)) as db, db:
        row, block = db.execute("SELECT id, block FROM words_data ORDER BY length(block) DESC").fetchone()
        db.execute(
            "UPDATE words_data SET block = ? WHERE id = ?", (block[:99] + bytes(64) + block[163:], row)
        )

    with pytest.raises(Refusal, match=r"index\.db .* it is damaged"):
        store.verify_structure()


def replace_bytes_in_place(path, old_bytes, new_bytes):
    """Leaves the modification time unchanged, as a disk fault does."""
    status, content = os.stat(path), Path(path).read_bytes()
    assert old_bytes in content
    Path(path).write_bytes(content.replace(old_bytes, new_bytes))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("trigger", ["interval", "modification", "write"])
def test_an_index_with_a_changed_word_is_recreated(tmp_path, monkeypatch, trigger):
    pi, store = PiWriter(tmp_path).add_user_message("xylophone").save(), IndexStore(Home(str(tmp_path)))
    sources = [TranscriptSource(str(pi.path), "pi", pi.session)]
    build = index_batch(store, sources, in_background=False).build
    if trigger == "interval":
        monkeypatch.setattr(page_checksums, "_VERIFICATION_INTERVAL_SECONDS", 0)
    assert load_contents(store, None).build == build
    assert load_checkpoints(store, [str(pi.path)])

    replace_bytes_in_place(store.path, b"xylophone", b"xylophony")

    assert load_checkpoints(store, [str(pi.path)]) == {}
    with pytest.raises(Refusal, match="does not match its checksum"):
        store.verify_structure()
    if trigger == "modification":
        os.utime(store.path, (0, 0))
    elif trigger == "write":
        pi.add_user_message("more").save()
        index_batch(store, sources, in_background=False)
    assert load_contents(store, None).build != build


def test_a_checkpoint_that_a_reader_blocks_is_not_reported_as_corruption(tmp_path):
    pi, store = PiWriter(tmp_path).add_user_message("one").save(), IndexStore(Home(str(tmp_path)))
    sources = [TranscriptSource(str(pi.path), "pi", pi.session)]
    build = index_batch(store, sources, in_background=False).build

    def write_during_read(database):
        database.execute("BEGIN")
        database.execute("SELECT * FROM build").fetchall()
        pi.add_user_message("two").save()
        return index_batch(store, sources, in_background=False).build

    assert store.run_with_recovery(write_during_read) == build
    assert os.path.getsize(f"{store.path}-wal")
    pi.add_user_message("three").save()
    assert index_batch(store, sources, in_background=False).build == build
    store.verify_structure()
