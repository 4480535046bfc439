"""The sessions of Copilot CLI's first versions: one JSON document each, in `history-session-state/`."""

from collections.abc import Iterable
from typing import Any

import msgspec

from oko.core.entries import Kind, ToolCall
from oko.core.transcripts.events import TurnEnd, TurnEnded
from oko.harness.copilot import records
from oko.harness.copilot.shells import parse_exit_status
from oko.harness.decoding import Decoder, EventList
from oko.harness.layouts import DocumentLayout, ReadDirectory


class _LegacyDocument(msgspec.Struct, rename="camel"):
    timeline: list[dict[str, Any]]
    start_time: str | None = None
    selected_model: str | None = None


class LegacyLayout(DocumentLayout):
    def convert_document(self, path: str, document: bytes, read_directory: ReadDirectory) -> Iterable[bytes]:
        """Returns the records with which a later version imports the session."""
        session = msgspec.json.decode(document, type=_LegacyDocument)
        data_by_type = {"session.start": {}, "session.import_legacy": {"legacySession": session}}
        return [
            msgspec.json.encode({"type": record_type, "data": data, "timestamp": session.start_time})
            for record_type, data in data_by_type.items()
        ]


LEGACY_LAYOUT = LegacyLayout()


def emit_legacy_session(decoder: Decoder, data: records.LegacyImport, events: EventList) -> None:
    if not (session := data.legacy_session):
        return
    decoder.update_model(session.selected_model, events)
    for item in session.timeline:
        decoder.set_timestamp(item.timestamp)
        if item.type == "user":
            decoder.emit_user_message(item.text, events, is_typed=bool(decoder.numbered))
        elif item.type == "copilot":
            decoder.emit_assistant_message(item.text, (), events)
        elif item.type.startswith("tool_call"):  # a completed call has replaced its request
            if item.call_id not in decoder.open_calls:
                decoder.emit_assistant_message(
                    "", [ToolCall(item.call_id, item.name, item.arguments)], events
                )
            if result := item.result:
                has_failed = result.type != "success" or bool(parse_exit_status(result.log))
                decoder.emit_tool_result(item.call_id, result.log or result.type, has_failed, events)
        else:
            decoder.emit_entry(Kind.META, item.text, events)
    decoder.emit_turn_event(TurnEnded(TurnEnd.ANSWERED), events)
