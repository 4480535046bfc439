"""Older versions of Gemini CLI keep a session in one JSON document."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from oko.harness.layouts import DocumentLayout, ReadDirectory


class _Session(msgspec.Struct, rename="camel"):
    session_id: str
    messages: list[msgspec.Raw]
    start_time: str | None = None
    kind: str | None = None
    summary: str | None = None


class SessionDocument(DocumentLayout):
    def convert_document(self, path: str, document: bytes, read_directory: ReadDirectory) -> Iterator[bytes]:
        """Yields the records of the later format. The header omits the keys that change with each message."""
        session = msgspec.json.decode(document, type=_Session)
        header = {"sessionId": session.session_id, "startTime": session.start_time, "kind": session.kind}
        with suppress(OSError, ValueError):  # the document has only a hash of its directory
            if (marker_path := Path(path.rpartition("/chats/")[0], ".project_root")).is_file():
                header["projectRoot"] = marker_path.read_text(encoding="utf-8").strip()
        yield msgspec.json.encode(header)
        yield from map(bytes, session.messages)
        if session.summary:
            yield msgspec.json.encode({"$set": {"summary": session.summary}})


SESSION_DOCUMENT = SessionDocument()
