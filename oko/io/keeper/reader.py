"""The service's reads of one PTY, in order with the output that the keeper drained during a stall."""

import os
from collections.abc import Callable, Iterable

from oko.io.keeper.gate import READ_BYTES, Gate
from oko.io.keeper.spool import Spool
from oko.io.terminal.journal import Journal


class PtyReader:
    def __init__(self, master: int, directory: str) -> None:
        self._master_fd = master
        self._directory = directory
        self._gate: Gate | None = None  # None unless a keeper watches the PTY
        self._spool = Spool(directory, 0)
        # Reads the rest of the spool; its argument is whether output was dropped. None between PTY streams.
        self.on_resume: Callable[[bool], None] | None = None

    @property
    def is_spooled(self) -> bool:
        """Whether the keeper currently reads the PTY."""
        return self._gate is not None and self._gate.is_revoked

    def use_gate(self, gate: Gate) -> None:
        self._gate, self._spool = gate, Spool(self._directory, gate.slot)
        for slot in (0, 1):  # left by a keeper that was killed
            Spool(self._directory, slot).remove()

    def read(self) -> bytes:
        """As `os.read`. Raises BlockingIOError while `is_spooled`."""
        if self._gate is None:
            return os.read(self._master_fd, READ_BYTES)
        if not (output := self._gate.read(self._master_fd)) and self._gate.is_revoked:
            raise BlockingIOError
        return output

    def read_spool(self) -> Iterable[bytes]:
        return self._spool.read_chunks() if self.is_spooled else ()

    def resume(self, *, is_truncated: bool) -> None:
        """Call when the keeper has stopped writing to the spool."""
        if self._gate:
            (self.on_resume or self._copy_to_journal)(is_truncated)
            self._spool.remove()
            self._gate.switch_slot()
            self._spool = Spool(self._directory, self._gate.slot)

    def drop_gate(self) -> None:
        """Call when the keeper has exited."""
        if self.is_spooled:
            self.resume(is_truncated=False)
        self._gate = None

    def _copy_to_journal(self, is_truncated: bool) -> None:
        self._spool.copy_to_journal()
        if is_truncated:
            Journal(self._directory).discard()
