"""A terminal's pending redirects, which outlive the channel's connection and the service."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from oko.harness.channel import Redirect
from oko.io.system.files import replace_file

log = logging.getLogger(__name__)


class RedirectFile:
    def __init__(self, directory: str) -> None:
        self._path = os.path.join(directory, "redirects.json")
        self._redirects: Sequence[Redirect] = []

    def load_redirects(self) -> Sequence[Redirect]:
        with suppress(OSError, ValueError):
            self._redirects = msgspec.json.decode(Path(self._path).read_bytes(), type=list[Redirect])
        return self._redirects

    def save_redirects(self, redirects: Sequence[Redirect]) -> None:
        if redirects == self._redirects:
            return
        self._redirects = redirects
        try:
            if redirects:
                replace_file(self._path, msgspec.json.encode(redirects), is_durable=False)
            else:
                Path(self._path).unlink(missing_ok=True)
        except OSError as error:
            log.warning("cannot update %s: %s", self._path, error)
