"""The stores that hold transcripts: a JSONL file, a JSON document, or a SQLite database of many sessions."""

from functools import cache

from oko.core.entries import TranscriptSource
from oko.harness import get_harness, load_harnesses
from oko.harness.layouts import DatabaseLayout, DocumentLayout
from oko.io.transcripts.stores.base import FileSignature, TranscriptStore
from oko.io.transcripts.stores.jsonl import JsonlStore
lazy from oko.io.transcripts.stores.database import DatabaseStore
lazy from oko.io.transcripts.stores.document import DocumentStore

JSONL_STORE = JsonlStore()


def get_store(harness: str, path: str) -> TranscriptStore:
    """`path` is a transcript of `harness`, or a file that holds transcripts."""
    layout = get_harness(harness).transcripts.get_layout(path)
    return JSONL_STORE if layout is None else _create_store(layout)


@cache
def _create_store(layout: DocumentLayout | DatabaseLayout) -> TranscriptStore:
    return DocumentStore(layout) if isinstance(layout, DocumentLayout) else DatabaseStore(layout)


def read_signature(source: TranscriptSource) -> FileSignature:
    """Raises OSError."""
    return get_store(source.harness, source.path).read_signature(source.path)


def transcript_exists(path: str) -> bool:
    """For a caller that does not know the harness."""
    return JSONL_STORE.has_transcript(path) or any(
        get_store(name, path).has_transcript(path)
        for name, harness in load_harnesses().items()
        if harness.transcripts.is_transcript(path)
    )
