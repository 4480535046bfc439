"""The progress of Oko's input to one terminal. It survives a killed service, and needs no commit."""

import os
from contextlib import suppress
from typing import NamedTuple

from oko.core.delivery.state import OutgoingMessage
from oko.core.ids import DELIVERY_IDS
from oko.io.system.home import open_private

_FILE_NAME = "keystrokes"


class InputCheckpoint(NamedTuple):
    """Row ids in the deliveries table; 0 for none."""

    last_started_row: int  # the newest message whose input has started
    draft_row: int  # Oko's own draft in the composer


def load_checkpoint(directory: str) -> InputCheckpoint | None:
    with suppress(OSError, ValueError), open(os.path.join(directory, _FILE_NAME), "rb") as file:
        last_started_row, draft_row = map(int, file.readline(64).split())
        return InputCheckpoint(last_started_row, draft_row)
    return None


def delete_checkpoint(directory: str) -> None:
    """With no checkpoint, the safe defaults apply: any input may have started, and no draft is Oko's."""
    with suppress(OSError):
        os.unlink(os.path.join(directory, _FILE_NAME))


class InputLog:
    """`own_draft` is the last message written completely to the agent, until other input arrives.

    The screen does not identify a draft's author: a CLI may collapse any text into one marker. The message
    is retained after it is submitted, because an interrupt may restore it to the composer.
    """

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._file: int | None = None
        self._last_started_row = (
            checkpoint.last_started_row if (checkpoint := load_checkpoint(directory)) else 0
        )
        self.own_draft: OutgoingMessage | None = None
        self.is_submit_pending = False  # the sender expects delivery, so the draft is submitted if found

    def begin_delivery(self, message: OutgoingMessage) -> None:
        """Call before the first key of `message`. No key was sent for a message after the stored row."""
        self._last_started_row = max(self._last_started_row, DELIVERY_IDS.parse_id(message.id))
        self._save_checkpoint()

    def set_own_draft(self, message: OutgoingMessage | None, *, is_submit_pending: bool = False) -> None:
        self.own_draft, self.is_submit_pending = message, is_submit_pending
        self._save_checkpoint()

    def clear_own_draft(self) -> None:
        if self.own_draft:
            self.set_own_draft(None)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _save_checkpoint(self) -> None:
        draft_row = DELIVERY_IDS.parse_id(self.own_draft.id) if self.own_draft else 0
        line = b"%20d %20d\n" % (self._last_started_row, draft_row)
        with suppress(OSError):
            if self._file is None:
                self._file = open_private(os.path.join(self._directory, _FILE_NAME), os.O_WRONLY | os.O_CREAT)
            if os.pwrite(self._file, line, 0) == len(line):
                return
        self.close()
        delete_checkpoint(self._directory)
