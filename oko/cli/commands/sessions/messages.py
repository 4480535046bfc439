"""`oko sessions messages`. It reads the files itself, and prints as it reads."""

import os
import re
import stat
import sys
lazy from collections.abc import Iterable, Iterator

lazy import trio
lazy from msgspec import convert
lazy from msgspec.json import encode

from oko.cli.command_registry import runs
from oko.cli.commands.sessions.transcripts import format_entry_header, print_transcript_lines
from oko.cli.dispatch import call_operation, connect_to_service
from oko.cli.output import format_read_errors, print_json
from oko.cli.parser import Args
from oko.core.errors import Refusal, UsageError
from oko.core.times import parse_since_option
from oko.io.system.home import Home
lazy from oko.cli import remote
lazy from oko.core.entries import Entry, Kind
lazy from oko.io.transcripts.follow import follow_session
lazy from oko.io.transcripts.message_stream import MessageStream


@runs("sessions messages")
def print_messages(args: Args) -> int | None:
    if not args.id.strip():  # as from a script whose variable is not set
        raise UsageError("oko sessions messages requires <id>")
    since_time = parse_since_option("oko sessions messages", args.since)
    identifier, host = remote.split_remote_target(args.id) if "@" in args.id else (args.id, None)
    if host:
        return _print_remote_messages(args, identifier, host)
    if args.socket:
        connect_to_service(args).close()  # the service is not needed, but an explicit --socket must respond

    stream = MessageStream(
        Home.from_environment(),
        args.id,
        since_time,
        list(map(Kind, args.kind or ())),
        is_following=args.follow,
    )
    if args.follow:
        _follow_stream(stream, args)
        return None
    if args.json:
        _print_document(stream, args)
    else:
        _print_text(stream, stream.read_batches(args.last))
    stream.require_valid_timestamps()
    return None


def _print_remote_messages(args: Args, identifier: str, host: str) -> int | None:
    """Only the host's own command can follow its files."""
    if args.follow:
        values = [("since", args.since), ("last", args.last), *(("kind", kind) for kind in args.kind or ())]
        options = [f"--{name}={value}" for name, value in values if value] + ["--json"] * args.json
        return remote.run_on_host(
            args, host, ["sessions", "messages", "--follow", *options, "--", identifier]
        )
    reply = call_operation(args)
    if args.json:
        print_json(reply)
    else:
        entries, is_interactive = convert(reply["messages"], list[Entry]), sys.stdout.isatty()
        print_transcript_lines(line for entry in entries for line in _format_entry(entry, is_interactive))
        print_transcript_lines(format_read_errors(reply["unread"]))
    return None


def _follow_stream(stream: MessageStream, args: Args) -> None:
    print_batches = _print_json_lines if args.json else _print_text
    # Before importing trio, which takes longer than reading most sessions.
    print_batches(stream, stream.read_batches(args.last))

    async def cancel_on_closed_pipe(cancel_scope: trio.CancelScope) -> None:
        await trio.lowlevel.wait_readable(sys.stdout)  # a pipe's write end is readable once its reader closes
        cancel_scope.cancel()

    async def run_follower() -> None:
        async with trio.open_nursery() as nursery:
            if sys.platform == "linux" and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
                nursery.start_soon(cancel_on_closed_pipe, nursery.cancel_scope)
            await follow_session(stream, lambda batches: print_batches(stream, batches))

    try:
        trio.run(run_follower)
    except* (Refusal, BrokenPipeError, KeyboardInterrupt) as group:
        raise group.exceptions[0] from None


def _print_document(stream: MessageStream, args: Args) -> None:
    output, separator = sys.stdout.buffer, b""
    output.write(
        b'{"session":%b,"since":%b,"messages":[' % (_encode_json(stream.session), _encode_json(args.since))
    )
    for batch in stream.read_batches(args.last):
        output.write(separator + _encode_json(batch)[1:-1])
        output.flush()
        separator = b","
    output.write(b'],"unread":%b}\n' % _encode_json(stream.drain_read_errors()))


def _print_json_lines(stream: MessageStream, batches: Iterable[list[Entry]]) -> None:
    output = sys.stdout.buffer
    for batch in batches:
        output.writelines(_encode_json(entry) + b"\n" for entry in batch)
    if read_errors := stream.drain_read_errors():
        output.write(_encode_json({"unread": read_errors}) + b"\n")
    output.flush()


def _encode_json(value: object) -> bytes:
    """Also escapes C1 control characters, which terminals interpret; JSON escapes only C0."""
    encoded_value = encode(value)
    if b"\xc2" not in encoded_value:
        return encoded_value
    return re.sub(rb"\xc2[\x80-\x9f]", lambda match: b"\\u%04x" % match[0][1], encoded_value)


def _print_text(stream: MessageStream, batches: Iterable[list[Entry]]) -> None:
    is_interactive = sys.stdout.isatty()
    for batch in batches:
        print_transcript_lines(line for entry in batch for line in _format_entry(entry, is_interactive))
    errors = stream.drain_read_errors()
    print_transcript_lines(format_read_errors(f"{error.source}: {error.cause}" for error in errors))


def _format_entry(entry: Entry, is_interactive: bool) -> Iterator[str]:
    is_from_session = entry.kind == "user" and entry.sender != "operator"
    sender = f"(from {entry.sender or 'unknown'})" if is_from_session else None
    ordinal = f"#{entry.ordinal}" if entry.ordinal and is_interactive else None
    labels = (entry.tool, "(error)" * entry.error, sender, ordinal)
    yield format_entry_header(entry.at, entry.kind, *labels, agent=entry.agent, is_copied=entry.copied)
    if entry.text:
        yield entry.text
    for call in entry.calls:
        yield f"call {call.tool} {_encode_json(call.arguments).decode()}"
    if is_interactive:
        yield ""
