"""Completes a dialog's request from the files that it would edit."""

import os
import stat
from functools import partial

import trio

from oko.core.dialog_requests import RequestSource
from oko.io.system.timeouts import Timeouts

MAX_COMPARED_FILE_BYTES = 4 << 20


async def load_request(source: RequestSource) -> str:
    """Compares no file if reading them exceeds `Timeouts.edited_file`, as on a hung mount."""
    with trio.move_on_after(Timeouts.edited_file):
        read_file = partial(_read_text_file, source.cwd)
        return await trio.to_thread.run_sync(source.format_request, read_file, abandon_on_cancel=True)
    return source.format_request(None)


def _read_text_file(cwd: str | None, path: str) -> str | None:
    """A `FileReader`. It opens only a regular file: opening a device or a FIFO has side effects."""
    full_path = os.path.join(cwd or "", os.path.expanduser(path))
    if "://" in path or not os.path.isabs(full_path):
        raise OSError("its location is unknown")
    try:
        if not stat.S_ISREG(os.stat(full_path).st_mode):
            raise OSError("not a regular file")
        with open(os.open(full_path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            content = file.read(MAX_COMPARED_FILE_BYTES + 1) or b""
        if len(content) > MAX_COMPARED_FILE_BYTES:
            raise OSError(f"larger than {MAX_COMPARED_FILE_BYTES >> 20} MiB")
        return content.decode()
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise OSError("its path or content is not UTF-8 text") from error
