"""Decoding gives the same result for any content, regardless of chunk boundaries."""

import json
import tempfile
from itertools import pairwise
from pathlib import Path

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from oko.core.entries import TranscriptSource
from oko.core.transcripts.search import SearchQuery, get_searchable_text, normalize_for_index
from oko.io.index.search import SearchCriteria, search_index
from oko.io.index.store import IndexStore
from oko.io.index.text_writer import index_batch
from oko.io.system.home import Home
from oko.io.transcripts.summary import ReaderCheckpoint
from tests.support.transcripts.readers import read_session_entries
from tests.support.transcripts.writers import WRITER_CLASSES, encode_record_line

TEXT_STRATEGY = st.text('ab é語🙂\n\r\u2028"\\{}\x1b\udcb2', min_size=1, max_size=8).map("word {}".format)
CALL_IDS = st.sampled_from(["c1", "c2"])
MALFORMED_LINES = [
    b"\n",
    b"\r\n",
    b"junk\n",
    b"\xff\xfe\n",
    b'{"type":"user","mess',
    b"\xef\xbb\xbf",
    b"[1]\n",
    b"\0\0",
]
SCRIPT_STRATEGY = st.lists(
    st.tuples(
        st.sampled_from(
            ["add_user_message", "add_thinking", "add_answer", "add_provider_error", "refuse_stop", "compact"]
        ),
        TEXT_STRATEGY,
    )
    | st.tuples(
        st.sampled_from(["add_tool_call", "add_tool_result", "add_background_result", "add_shell_escape"]),
        CALL_IDS,
        TEXT_STRATEGY,
    )
    | st.tuples(st.just("interrupt"))
    | st.tuples(st.just("add_raw_bytes"), st.sampled_from(MALFORMED_LINES)),
    max_size=12,
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT_STRATEGY | st.just(""),
    lambda child_strategy: (
        st.lists(child_strategy, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "text"]), child_strategy)
    ),
    max_leaves=3,
)


def run_script(writer_class, home, script):
    writer = writer_class(Path(home), "session")
    for name, *arguments in script:
        getattr(writer, name)(*arguments)
    return writer, TranscriptSource(str(writer.path), writer_class.harness, writer.session)


@settings(max_examples=150)
@given(st.sampled_from(WRITER_CLASSES), SCRIPT_STRATEGY, st.data())
def test_chunked_reads_with_restarts_equal_a_single_pass(writer_class, script, data):
    with tempfile.TemporaryDirectory() as home:
        writer, source = run_script(writer_class, home, [*script, ("add_user_message", "word end")])
        content = writer.drain_buffer()
        line_end_offsets = [
            offset + 1 - byte_distance
            for offset, byte in enumerate(content)
            if byte == 10
            for byte_distance in (0, 1, 2)
        ]
        split_offsets = data.draw(
            st.lists(st.integers(0, len(content)) | st.sampled_from(line_end_offsets), max_size=8)
        )
        stored_state, chunked_entries = None, []
        for start, end in pairwise([0, *sorted(split_offsets), len(content)]):
            writer.add_raw_bytes(content[start:end]).save()
            restarted_checkpoint = ReaderCheckpoint(source, stored_state)
            chunked_entries += [entry for _, entry in restarted_checkpoint.read_entries()]
            stored_state = restarted_checkpoint.serialize_state()

        single_pass = ReaderCheckpoint(source)
        assert chunked_entries == [entry for _, entry in single_pass.read_entries()]
        assert chunked_entries[-1].text == "word end"
        assert ReaderCheckpoint(source, stored_state).accumulator == single_pass.accumulator


@settings(max_examples=25)
@given(st.sampled_from(WRITER_CLASSES), SCRIPT_STRATEGY, st.lists(st.floats(0, 1), max_size=3))
def test_an_incrementally_built_index_finds_each_entry_once(writer_class, script, split_fractions):
    with tempfile.TemporaryDirectory() as home:
        writer, source = run_script(writer_class, home, [*script, ("add_user_message", "word end")])
        content, store = writer.drain_buffer(), IndexStore(Home(home))
        for start, end in pairwise(
            int(fraction * len(content)) for fraction in [0, *sorted(split_fractions), 1]
        ):
            writer.add_raw_bytes(content[start:end]).save()
            index_batch(store, [source], in_background=False)

        matches = search_index(store, SearchCriteria(query=SearchQuery.parse("word"), limit=1000)).matches
        expected = [
            entry
            for entry in read_session_entries(home, "session")[0]
            if "word" in get_searchable_text(entry)
        ]
        assert [(entry.at, entry.kind) for entry in matches] == [
            (entry.at, entry.kind) for entry in reversed(expected)
        ]


@settings(max_examples=300)
@given(st.sampled_from(WRITER_CLASSES), SCRIPT_STRATEGY, JSON_VALUES, st.randoms(use_true_random=True))
def test_the_reader_continues_after_any_value_in_any_field(writer_class, script, value, rng):
    with tempfile.TemporaryDirectory() as home:
        writer, source = run_script(
            writer_class, home, [step for step in script if step[0] != "add_raw_bytes"]
        )
        for line in writer.drain_buffer().split(b"\n")[:-1]:
            container, key = rng.choice(list(iterate_fields(record := json.loads(line))))
            container[key] = value
            writer.add_raw_bytes(encode_record_line(record))
        writer.add_user_message("still here").save()

        checkpoint = ReaderCheckpoint(source)
        entries = [entry for _, entry in checkpoint.read_entries()]
        assert entries[-1].text == "still here"
        assert msgspec.json.encode(
            [entries, [normalize_for_index(get_searchable_text(entry)) for entry in entries]]
        )
        assert ReaderCheckpoint(source, checkpoint.serialize_state()).accumulator == checkpoint.accumulator


def iterate_fields(container):
    for key, value in list(container.items() if isinstance(container, dict) else enumerate(container)):
        yield container, key
        if isinstance(value, dict | list):
            yield from iterate_fields(value)
