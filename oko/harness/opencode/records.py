"""OpenCode's events, and the conversion of stored messages and parts to equivalent events."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from oko.harness.decoding import TokenCount

SESSION_CREATED, SESSION_UPDATED = "session.created.1", "session.updated.1"
MESSAGE_UPDATED, PART_UPDATED = "message.updated.1", "message.part.updated.1"


class Times(Struct, gc=False, omit_defaults=True):
    """Milliseconds since the epoch."""

    created: float | None = None
    completed: float | None = None
    start: float | None = None
    end: float | None = None
    compacted: float | None = None  # a result was pruned from the context


class CacheTokens(Struct, gc=False):
    read: TokenCount | None = 0
    write: TokenCount | None = 0


class Tokens(Struct, gc=False):
    total: TokenCount | None = None
    input: TokenCount | None = 0
    output: TokenCount | None = 0
    reasoning: TokenCount | None = 0
    cache: CacheTokens | None = None


class ErrorDetails(Struct, gc=False, rename="camel"):
    message: str | None = None
    status_code: int | None = None


class MessageError(Struct, gc=False):
    name: str = ""
    data: ErrorDetails | None = None


class UserSummary(Struct, gc=False):
    """Its diffs are skipped unparsed."""


class Info(Struct, gc=False, omit_defaults=True):
    """A session or a message."""

    id: str = ""
    time: Times | None = None
    parent_id: str | None = field(default=None, name="parentID")
    # Of a session
    directory: str | None = None
    title: str | None = None
    version: str | None = None
    permission: Any = None
    # Of a message
    role: str = ""
    model_id: str | None = field(default=None, name="modelID")
    summary: bool | UserSummary | None = None  # True for the response that compacts the context
    finish: str | None = None
    error: MessageError | None = None
    tokens: Tokens | None = None
    cost: Any = None


class Metadata(Struct, gc=False, rename="camel"):
    """The schema differs by tool and by plugin, so no field's type can be relied on."""

    exit: Any = 0  # of a shell command; None if it was killed
    background: Any = None
    job_id: Any = None
    oko_typed: Any = None  # Oko's hook marks a prompt of the terminal UI


class ToolState(Struct, gc=False):
    status: str = ""
    input: msgspec.Raw = msgspec.Raw(b"{}")
    output: str | None = None
    error: str | None = None
    metadata: Metadata | None = None
    time: Times | None = None


class Part(Struct, gc=False):
    type: str = ""
    message_id: str = field(default="", name="messageID")
    text: str | None = None
    synthetic: bool | None = None
    ignored: bool | None = None  # displayed, and not sent to the model
    time: Times | None = None
    metadata: Metadata | None = None
    call_id: str = field(default="", name="callID")
    tool: str = ""
    state: ToolState | None = None
    tokens: Tokens | None = None
    cost: Any = None
    auto: bool | None = None  # of a compaction
    overflow: bool | None = None
    filename: str | None = None
    prompt: str | None = None  # of a subtask


class EventData(Struct, gc=False):
    info: Info | None = None
    part: Part | None = None
    time: float | None = None
    message_id: str = field(default="", name="messageID")


class Event(Struct, gc=False):
    type: str = ""
    data: EventData | None = None


_decode_info = msgspec.json.Decoder(Info).decode


def build_event(event_type: str, info: Info | bytes) -> bytes:
    encoded_info = info if isinstance(info, bytes) else msgspec.json.encode(info)
    return b'{"type":"%s","data":{"info":%s}}' % (event_type.encode(), encoded_info)


def convert_message(message_id: str, message: bytes, parts: Iterable[bytes]) -> Iterator[bytes]:
    """Yields at most two events for the message, around one for each part.

    The first omits the fields that change later, so that a reader of a running turn can continue.
    """
    try:
        info = replace(_decode_info(message), id=message_id)
    except ValueError, RecursionError:
        info = None
    if info is None:
        first_event = last_event = build_event(MESSAGE_UPDATED, message)  # the decoder reports the error
    else:
        info.summary, times = info.summary is True, info.time or Times()
        initial_info = replace(
            info, time=Times(times.created), finish=None, error=None, tokens=None, cost=None
        )
        first_event, last_event = (build_event(MESSAGE_UPDATED, value) for value in (initial_info, info))
    yield first_event
    prefix = b'{"type":"%s","data":{"messageID":%s,"part":' % (
        PART_UPDATED.encode(),
        msgspec.json.encode(message_id),
    )
    for part in parts:
        yield b"%s%s}}" % (prefix, part)
    if info and (info.role == "user" or info.error or info.finish or (info.time and info.time.completed)):
        yield last_event
