"""A terminal's output on disk, from which its screen and modes are rebuilt after a kill.

The file is a header line with the size, a snapshot, then raw output. The service writes it, and the
keeper does while no service runs. A journal with a gap would replay to a wrong screen, so it is deleted.
"""

import errno
import json
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress

from oko.core.errors import Refusal
from oko.io.system.files import replace_file
from oko.io.system.home import open_private

# The keeper rarely needs these, and they would multiply its memory use.
lazy from oko.core.terminals import clamp_terminal_size
lazy from oko.io.terminal.screen import TerminalScreen

DEFAULT_COLUMNS, DEFAULT_ROWS = 120, 40
# Raw output after which a snapshot replaces it. The burst threshold keeps snapshots from slowing output.
_SNAPSHOT_THRESHOLD_BYTES, _BURST_SNAPSHOT_THRESHOLD_BYTES = 1 << 20, 8 << 20
_SNAPSHOT_INTERVAL_SECONDS = 5.0
_TRANSIENT_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)

log = logging.getLogger(__name__)


class Journal:
    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._path = os.path.join(directory, "journal")
        self._file: int | None = None
        self._reset_at = time.monotonic()
        self._appended_bytes = 0
        self.is_discarded = False
        with suppress(OSError):
            self._appended_bytes = os.path.getsize(self._path)

    @property
    def is_snapshot_due(self) -> bool:
        if time.monotonic() - self._reset_at < _SNAPSHOT_INTERVAL_SECONDS:
            return self._appended_bytes > _BURST_SNAPSHOT_THRESHOLD_BYTES
        return self.is_discarded or self._appended_bytes > _SNAPSHOT_THRESHOLD_BYTES

    def replay_screen(self, on_reply: Callable[[bytes], None] | None = None) -> TerminalScreen:
        """The screen as it was last written, or an empty one if the journal is missing or corrupt.

        Raises Refusal, and keeps the journal, if the process lacks the descriptors or memory to read it.
        """
        try:
            with open(self._path, "rb") as file:
                header, output = json.loads(file.readline()), file.read()
            size = clamp_terminal_size((int(header["columns"]), int(header["rows"])))
        except (OSError, ValueError, KeyError, TypeError) as error:
            if isinstance(error, OSError) and error.errno in _TRANSIENT_ERRORS:
                raise Refusal(f"{self._path} is temporarily unreadable: {error.strerror}") from error
            log.warning("%s cannot be replayed: %s", self._path, error)
            self.discard()
            size, output = (DEFAULT_COLUMNS, DEFAULT_ROWS), b""
        screen = TerminalScreen(*size, on_reply)
        screen.feed(output)
        return screen

    def reset_file(self, columns: int, rows: int, snapshot: bytes = b"") -> None:
        self.close()
        self._reset_at, self._appended_bytes, self.is_discarded = time.monotonic(), 0, False
        header = json.dumps({"version": 1, "columns": columns, "rows": rows}).encode()
        try:
            for directory in (os.path.dirname(self._directory), self._directory):  # either may be deleted
                with suppress(FileExistsError):
                    os.mkdir(directory, 0o700)
            replace_file(self._path, header + b"\n" + snapshot, is_durable=False)
        except OSError:  # a full disk must not stop the agent's output
            self.discard()

    def compact_file(self, screen: TerminalScreen) -> None:
        self.reset_file(*screen.size, screen.serialize_state())

    def append_output(self, output: bytes) -> None:
        if self.is_discarded:
            return
        self._appended_bytes += len(output)
        with suppress(OSError):
            if self._file is None:
                self._file = open_private(self._path, os.O_WRONLY | os.O_APPEND)
            if os.write(self._file, output) == len(output):
                return
        self.discard()

    def discard(self) -> None:
        self.close()
        self._appended_bytes, self.is_discarded = 0, True
        with suppress(OSError):
            os.unlink(self._path)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
