"""Transcript records, through the line reader, a decoder, the accumulator, the seek index and search.

An input is a byte that selects the harness, then a transcript. Most mutations change a record's values and
keep it JSON; the rest change bytes.
"""

import json
import random
import re
from contextlib import suppress
from pathlib import Path

import msgspec

import oko.harness
from fuzz import WORK_DIRECTORY
from fuzz.engine import mutate_bytes, run_fuzzer
from oko.cli.agent_table import format_agent_table
from oko.core.agents import describe_agent
from oko.core.entries import Entry
from oko.core.errors import Refusal, UsageError
from oko.core.times import format_time
from oko.core.transcripts.activity_builder import build_activity
from oko.core.transcripts.events import MalformedRecord
from oko.core.transcripts.search import SearchQuery, get_searchable_text, normalize_for_index
from oko.core.transcripts.timeline import build_timeline
from oko.io.storage.codec import encode
from oko.io.transcripts.commits import read_commit_calls
from oko.io.transcripts.finder import identify_source
from oko.io.transcripts.reader import TranscriptReader
from oko.io.transcripts.seek_index import SeekIndex
from oko.io.transcripts.summary import ReaderCheckpoint
from tests.support.transcripts.writers import START_TIMESTAMP, WRITER_CLASSES, encode_record_line

PATH = WORK_DIRECTORY / "session.jsonl"
EDGE_NUMBERS = [-1, 0, 0.5, 2**63, 10**400, -(10**400), 1e308]
EDGE_TIMESTAMPS = [
    "0001-01-01T00:00:00+23:59",
    "9999-12-31T23:59:60-23:59",
    format_time(START_TIMESTAMP - 99),
]
EDGE_STRINGS = ["", "\0", "\udcb2", "語", "git commit -q", "[main 0123abc] x", "[" * 2000, '{"output":[]}']
EDGE_VALUES = [None, True, [], {}, *EDGE_NUMBERS, *EDGE_TIMESTAMPS, *EDGE_STRINGS]


def check_input(data: bytes) -> None:
    if not data:
        return
    harness, content = WRITER_CLASSES[data[0] % len(WRITER_CLASSES)].harness, data[1:]
    PATH.write_bytes(content[: len(content) // 2])
    source, _ = identify_source(str(PATH), [harness])
    first_half, full_checkpoint = ReaderCheckpoint(source), ReaderCheckpoint(source)
    try:
        first_half_entries = [entry for _, entry in first_half.read_entries()]
        PATH.write_bytes(content)
        entries = [entry for _, entry in full_checkpoint.read_entries()]
    except OSError:  # the reader's error for a file in another encoding
        return

    for event in TranscriptReader(source).read_events():
        assert not (type(event) is MalformedRecord and "crashed its decoder" in event.cause), event

    resumed_checkpoint = ReaderCheckpoint(source, first_half.serialize_state())
    assert resumed_checkpoint.reader.cursor.offset == first_half.reader.cursor.offset, (
        "a stored summary does not load"
    )
    resumed_entries = [entry for _, entry in resumed_checkpoint.read_entries()]
    assert (
        entries == ([] if resumed_checkpoint.reader.rewind_count else first_half_entries) + resumed_entries
    ), "split read differs"

    activity = build_activity(full_checkpoint.accumulator, source, (), None, None)
    format_time(activity.last_at)
    agent = encode(describe_agent(source.session, activity, None, None, START_TIMESTAMP))
    list(format_agent_table([json.loads(agent)], 80))
    with suppress(Refusal):
        read_commit_calls(source)

    seek_index = SeekIndex(source).build_extended()
    assert list(seek_index.read_entries(1, len(seek_index))) == entries[1:], "paged read differs"
    build_timeline(seek_index.timestamps, seek_index.event_codes, 3)
    for entry in entries:
        check_searchable(entry)


def check_searchable(entry: Entry) -> None:
    msgspec.json.encode(entry)
    normalize_for_index(text := get_searchable_text(entry)).encode()
    with suppress(UsageError):
        word = "".join(text.replace("\0", " ").split()[:1])[:40]
        assert SearchQuery.parse(word).extract_snippet(text), "search misses a word of the entry"


def build_seeds() -> list[bytes]:
    seeds = []
    for index, writer_class in enumerate(WRITER_CLASSES):
        writers = [writer_class(WORK_DIRECTORY, "session") for _ in range(4)]
        writers[0].add_user_message("fix it").add_thinking("so").add_tool_call(
            "c", "git commit"
        ).add_tool_result("c", "[main 0123abc] x")
        writers[1].add_user_message("go").add_tool_call("c", "make").add_background_result(
            "c", "t"
        ).add_answer("runs").finish_background("t")
        writers[2].add_tool_call("c", "ls").add_tool_result("c", "no", error=True).refuse_stop(
            "more"
        ).add_provider_error("limit")
        writers[3].compact("so far").add_shell_escape("ls", "a.py").add_user_message("again").interrupt()
        seeds += [bytes([index]) + writer.drain_buffer() for writer in writers]
    return seeds


def collect_decoder_tokens() -> list[str]:
    """The keys and values that the decoders look for, which random mutation would rarely generate."""
    modules = Path(oko.harness.__file__).parent.glob("*/[dr]ec*.py")
    names = {
        name
        for module in modules
        for name in re.findall(r'(?<=")[<\w/-]+(?=")|\w+(?=: )', module.read_text())
    }
    return sorted(names | {re.sub(r"_(.)", lambda match: match[1].upper(), name) for name in names})


def iterate_slots(container):
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        if isinstance(value, dict | list):
            yield from iterate_slots(value)


def mutate_input(data: bytes, rng: random.Random) -> bytes:
    lines = data[1:].splitlines(keepends=True)
    if not lines or rng.random() < 0.1:
        return mutate_bytes(data, rng)
    line_index = rng.randrange(len(lines))
    if rng.random() < 0.15:
        lines[line_index : line_index + rng.randrange(2)] = rng.sample(lines, rng.randrange(2))
    else:
        with suppress(ValueError, TypeError, IndexError, RecursionError):  # the line is no longer JSON
            record = json.loads(lines[line_index])
            mutate_value(*rng.choice(list(iterate_slots(record))), rng)
            lines[line_index] = encode_record_line(record)
    return data[:1] + b"".join(lines)


def mutate_value(container, key, rng: random.Random) -> None:
    if isinstance(container, dict) and rng.random() < 0.4:
        key = rng.choice(DECODER_TOKENS)
        container.setdefault(key, "")
    old_value, strategy = container[key], rng.randrange(5)
    if strategy == 0:
        del container[key]
    elif strategy < 3 and type(old_value) is int:
        container[key] = rng.choice(EDGE_NUMBERS)
    elif strategy == 1 and isinstance(old_value, str):
        container[key] = mutate_bytes(old_value.encode(errors="replace"), rng).decode(errors="replace")
    else:
        container[key] = rng.choice((DECODER_TOKENS, EDGE_VALUES, EDGE_VALUES, SEED_VALUES)[strategy - 1])


DECODER_TOKENS = collect_decoder_tokens()
SEED_VALUES = [
    container[key]
    for seed in build_seeds()
    for line in seed[1:].splitlines()
    for container, key in iterate_slots(json.loads(line))
]

run_fuzzer(check_input, build_seeds(), mutate_input)
