"""Numbers a terminal's successive dialogs. The count is persisted, so a printed checksum stays valid."""

import os
from contextlib import suppress

from oko.io.system.files import replace_file


class DialogCounter:
    def __init__(self, directory: str) -> None:
        self._path = os.path.join(directory, "dialog-count")
        self.count = 0
        with suppress(OSError, ValueError), open(self._path, "rb") as file:
            self.count = int(file.read(32))

    def increment_count(self) -> None:
        self.count += 1
        with suppress(OSError):
            replace_file(self._path, b"%d" % self.count, is_durable=False)
