"""Helpers that read transcripts through the library and the CLI."""

import fcntl
import json
import os
import pty
import struct
import termios
import time
from contextlib import suppress

import psutil

from oko.core.entries import TranscriptSource
from oko.core.transcripts.activity_builder import build_activity
from oko.io.system.home import Home
from oko.io.transcripts.message_stream import MessageStream
from oko.io.transcripts.summary import ReaderCheckpoint
from tests.support.oko import end
from tests.support.transcripts.writers import PiWriter

ESCAPE_SEQUENCES = "\x1b]0;title\x07\x1b[2J\x1b]52;c;aGk=\x07\x9b31m\rover\x08\x00"


def get_recent_timestamp():
    """Returns a writer's `now` value for a live session."""
    return time.time() - 600


def write_search_corpus(home, sessions, megabytes):
    """Writes `sessions` old sessions of about `megabytes` each, each with one "needle" message."""
    padding_text = " ".join(f"w{number}" for number in range(9000))
    for _ in range(sessions):
        pi = PiWriter(home).add_user_message("needle")
        for _ in range(20 * megabytes):
            pi.add_answer(padding_text)
        pi.save()


def read_session_entries(home, session):
    """Returns the entries and the causes of read errors."""
    stream = MessageStream(Home(str(home)), session)
    entries = [entry for batch in stream.read_batches() for entry in batch]
    return entries, [row.cause for row in stream.drain_read_errors()]


def read_kinds_and_texts(home, session):
    entries, read_error_causes = read_session_entries(home, session)
    assert read_error_causes == []
    return [(entry.kind, entry.text) for entry in entries]


def save_and_read_activity(writer):
    source = TranscriptSource(str(writer.save().path), writer.harness, writer.session)
    checkpoint = ReaderCheckpoint(source)
    list(checkpoint.read_entries())
    return build_activity(checkpoint.accumulator, source, (), None, None)


def list_message_texts(oko, session, *arguments):
    return [entry["text"] for entry in oko.get_json("sessions", "messages", session, *arguments)["messages"]]


def run_complete_search(oko, *arguments, **options):
    """Retries until indexing ends. The service returns a partial reply after waiting 5 s for the index."""
    while True:
        started_at = time.monotonic()
        reply = oko.get_json("sessions", "search", *arguments, **options)
        if not reply["indexing"]:
            return reply
        assert time.monotonic() - started_at >= 5, reply


def search_match_texts(oko, *arguments, **options):
    return [match["text"] for match in run_complete_search(oko, *arguments, **options)["matches"]]


def list_agents_by_session(oko, *arguments, **options):
    return {
        agent["session"]: agent
        for agent in oko.get_json("sessions", "agents", *arguments, **options)["sessions"]
    }


def kill_process_and_workers(pid):
    """Suspends `pid` first, so that the process cannot start or reap a worker in the meantime."""
    process = psutil.Process(pid)
    process.suspend()
    for member in (*process.children(), process):
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            end(member.pid)


def read_next_text(process):
    """Returns the text of the next entry that `messages --follow --json` prints."""
    return json.loads(process.stdout.readline())["text"]


def run_in_pty(oko, *arguments, columns=120, shows_progress_bar=False):
    """Returns the command's PTY output. `shows_progress_bar` also attaches stderr to the PTY."""
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 40, columns, 0, 0))
    output = b""
    streams = dict.fromkeys(
        ("stdin", "stdout", "stderr") if shows_progress_bar else ("stdin", "stdout"), slave
    )
    with oko.spawn(*arguments, **streams, env={"TERM": "xterm"}) as process:
        os.close(slave)
        with suppress(OSError):
            while chunk := os.read(master, 65536):
                output += chunk
        assert shows_progress_bar or process.stderr.read() == ""
    os.close(master)
    assert process.returncode == 0, output
    return output.decode().replace("\r\n", "\n")
