"""The service's log: private and bounded. A write error is ignored."""

import logging
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler

from oko.core.limits import MAX_LOG_BYTES
from oko.io.system.home import Home, open_private

_MAX_RECORD_CHARACTERS = 20_000


class _PrivateFileHandler(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", errors="replace", opener=open_private)

    def format(self, record: logging.LogRecord) -> str:
        return super().format(record)[:_MAX_RECORD_CHARACTERS]


def start_log(home: Home) -> None:
    home.ensure_directory("logs")
    handler = _PrivateFileHandler(
        home.get_path("logs", "service.log"), maxBytes=MAX_LOG_BYTES, backupCount=1, delay=True
    )
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler]
    )
    logging.raiseExceptions = False  # a full disk is no reason to fill another log
