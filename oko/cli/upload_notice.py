"""The notice that this machine is about to upload to a shared ledger."""

import os
import sys

from oko.core.errors import Refusal
from oko.core.user_input import decode_text, normalize_key, parse_toml
from oko.io.system.home import Home
lazy from oko.io.ledger.address import DatabaseUrl
lazy from oko.io.storage.creation_markers import mark_created


def get_database_url() -> str | None:
    return os.environ.get("OKO_DATABASE_URL", "").strip() or None


def print_upload_notice() -> None:
    """Prints the notice once per database, before this machine first connects to it."""
    home = Home.from_environment()
    if not (url := get_database_url() or _read_configured_url(home)):
        return
    try:
        address = DatabaseUrl(url)
        if not os.path.exists(home.get_path("created", marker_name := f"{address.ledger_key}.told")):
            print(address.upload_notice, file=sys.stderr)
            if os.path.exists(home.get_path("ledger.db")):
                print(
                    "The local ledger is no longer read: `oko tasks copy` copies its rules.",
                    file=sys.stderr,
                )
            mark_created(home, marker_name)
    except Refusal, OSError:
        pass  # the operation that needs the ledger reports the error


def _read_configured_url(home: Home) -> str | None:
    """Avoids `load_config`, whose imports are too slow for a thin client."""
    try:
        with open(home.get_path("config.toml"), "rb") as file:
            if "database" not in decode_text(content := file.read()).lower():
                return None
        values_by_key = {normalize_key(key): value for key, value in parse_toml(content).items()}
        return str(values_by_key.get("databaseurl") or "").strip()
    except OSError, ValueError:
        return None
