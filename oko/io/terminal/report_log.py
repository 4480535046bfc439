"""The reports of `oko report`, in a terminal's directory. The thin CLI imports this.

Each report appends one byte to a log, and then wakes the service through a FIFO. So a report needs no
running service, and a frozen one cannot block it.
"""

import os
from contextlib import suppress

REPORT_STATES = ("working", "idle", "blocked")
_LOG_NAME, _FIFO_NAME = "reports", "reports.fifo"
_STATES_BY_CODE = {ord(state[0]): state for state in REPORT_STATES}
_READ_BYTES = 1 << 16


def create_report_log(directory: str) -> None:
    os.close(os.open(os.path.join(directory, _LOG_NAME), os.O_WRONLY | os.O_CREAT, 0o600))
    with suppress(FileExistsError):
        os.mkfifo(os.path.join(directory, _FIFO_NAME), 0o600)


def append_report(directory: str, state: str) -> None:
    """Raises FileNotFoundError if `directory` is not that of a plain program's terminal."""
    _write_byte(os.path.join(directory, _LOG_NAME), os.O_APPEND, state[0])
    with suppress(OSError):  # no service reads the FIFO, or it is full
        _write_byte(os.path.join(directory, _FIFO_NAME), os.O_NONBLOCK, state[0])


def _write_byte(path: str, flags: int, character: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | flags)
    try:
        os.write(descriptor, character.encode())
    finally:
        os.close(descriptor)


def read_reports(directory: str, offset: int) -> tuple[list[str], int]:
    """Returns the states that were reported from `offset` on, and the next offset."""
    with suppress(OSError), open(os.path.join(directory, _LOG_NAME), "rb", buffering=0) as file:
        if offset > os.fstat(file.fileno()).st_size:  # the log was deleted and created again
            offset = 0
        file.seek(offset)
        codes = file.readall()
        return [_STATES_BY_CODE[code] for code in codes if code in _STATES_BY_CODE], offset + len(codes)
    return [], offset


def open_wakeup_fifo(directory: str) -> int:
    """Also opens it for writing, so that a reporter's close is no end of file."""
    create_report_log(directory)
    return os.open(os.path.join(directory, _FIFO_NAME), os.O_RDWR | os.O_NONBLOCK)


def drain_wakeup_fifo(descriptor: int) -> None:
    with suppress(BlockingIOError):
        os.read(descriptor, _READ_BYTES)
