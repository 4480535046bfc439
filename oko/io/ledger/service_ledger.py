"""Records the shared ledger set by the service's variable, so that a hook without it reads no other."""

import os
from contextlib import suppress

from oko.core.errors import Refusal
from oko.io.ledger.address import DatabaseUrl, read_configured_url
from oko.io.system.environment import get_database_url
from oko.io.system.files import replace_file
from oko.io.system.home import Home

_FILE_NAME = "service-ledger"


def record_service_ledger(home: Home) -> None:
    with suppress(OSError, Refusal):  # the ledger's readers report a malformed URL
        if url := get_database_url():
            replace_file(home.get_path(_FILE_NAME), DatabaseUrl(url).ledger_key.encode(), is_durable=False)
        else:
            os.unlink(home.get_path(_FILE_NAME))


def read_service_ledger(home: Home) -> str | None:
    """Returns its `DatabaseUrl.ledger_key`, unless this process has the variable or the same URL."""
    try:
        with open(home.get_path(_FILE_NAME), encoding="ascii") as file:
            ledger_key = file.read()
    except OSError, ValueError:
        return None
    url = read_configured_url(home)
    return None if url and (get_database_url() or DatabaseUrl(url).ledger_key == ledger_key) else ledger_key
