"""A format that keeps rewritten JSON documents beside JSONL files, under one root."""

import json

import pytest

from oko.core.entries import Entry, TranscriptSource
from oko.harness import get_harness
from oko.harness.layouts import DocumentLayout
from oko.harness.pi.transcripts import PiTranscripts
from oko.io.transcripts.inventory import TranscriptInventory
from oko.io.transcripts.reader import TranscriptReader
from oko.io.transcripts.roots import TranscriptRoot
from oko.io.transcripts.seek_index import read_last_page


class RecordListLayout(DocumentLayout):
    def convert_document(self, path, document, read_directory):
        return [json.dumps(record).encode() for record in json.loads(document)]


class MixedTranscripts(PiTranscripts):
    layout_suffixes = (".json",)
    layout = RecordListLayout()

    def is_transcript(self, path):
        return path.endswith(".jsonl") or "/session-" in path

    def get_layout(self, path):
        return self.layout if path.endswith(".json") else None


@pytest.fixture
def document_path(tmp_path, monkeypatch):
    monkeypatch.setattr(get_harness("pi"), "transcripts", MixedTranscripts())
    return tmp_path / "session-1.json"


def build_records(*texts):
    header = {"type": "session", "id": "s1", "timestamp": "2026-01-01T08:00:00Z"}
    return [header, *({"type": "message", "message": {"role": "user", "content": text}} for text in texts)]


def write_document(path, *texts):
    path.write_text(json.dumps(build_records(*texts), indent=2))


def read_messages(reader, budget_bytes=None):
    return [(event.number, event.text) for event in reader.read_events(budget_bytes) if type(event) is Entry]


def test_rewrite_continues_after_added_records_and_restarts_after_changed_ones(document_path):
    reader = TranscriptReader(TranscriptSource(str(document_path), "pi", "s1"))
    write_document(document_path, "one")
    assert read_messages(reader) == [(1, "one")]
    document_path.write_text("")
    assert read_messages(reader) == []
    document_path.write_text('[{"type": ')
    with pytest.raises(OSError, match="not a valid session document"):
        list(reader.read_records())
    write_document(document_path, "one", "two", "three")
    assert (read_messages(reader, 1), reader.cursor.at_end) == ([(2, "two")], False)
    assert (read_messages(reader), reader.cursor.at_end, reader.rewind_count) == ([(3, "three")], True, 0)
    write_document(document_path, "changed", "two", "three")
    assert read_messages(reader) == [(1, "changed"), (2, "two"), (3, "three")]
    assert reader.rewind_count == 1


def test_record_is_read_at_its_offset(document_path):
    write_document(document_path, "one", "two")
    reader = TranscriptReader(TranscriptSource(str(document_path), "pi", "s1"))
    offset, _ = list(reader.read_records())[-1]
    record, missing_record = reader.store.read_records_at(str(document_path), [offset, offset + 1])
    assert (json.loads(record)["message"]["content"], missing_record) == ("two", b"")
    assert [entry.text for entry in read_last_page(reader.source, 1)] == ["two"]


def test_other_json_files_are_ignored_and_a_jsonl_copy_replaces_the_document(document_path, tmp_path):
    inventory = TranscriptInventory([TranscriptRoot("pi", str(tmp_path))])

    def scan_sessions():
        for path in inventory.walk_paths(str(tmp_path)):
            inventory.refresh_path(path)
        return inventory.sessions

    write_document(document_path, "one")
    (tmp_path / "settings.json").write_text("{}")
    assert scan_sessions() == {"s1": {str(document_path)}}
    jsonl_path = tmp_path / "session-1.jsonl"
    jsonl_path.write_text("".join(json.dumps(record) + "\n" for record in build_records("one", "two")))
    assert (scan_sessions(), inventory.read_errors) == ({"s1": {str(jsonl_path)}}, {})
