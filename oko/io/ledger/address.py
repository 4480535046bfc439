"""A shared ledger's URL. The password is separated during parsing, so that no message can include it.

The thin CLI imports this.
"""

import os
import re
import zlib
from urllib.parse import unquote

from oko.core.errors import Refusal
from oko.io.system.environment import (
    DATABASE_URL_VARIABLE,
    WITHHELD_VARIABLE,
    get_database_url,
    read_effective_environment,
)
from oko.io.system.home import Home
lazy from oko.io.storage.config import load_config

_URL_PATTERN = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?:(?P<user>[^:/?]*)(?::(?P<password>.*))?@)?(?P<location>[^@?]*)"
    r"(?:\?(?P<query>[^@]*))?",
    re.IGNORECASE | re.DOTALL,
)
_HOST_PATTERN = re.compile(r"(\[[\w:.%]+\]|[\w.%-]*)(:\d+)?")
_SECRET_KEYS = ("password", "sslpassword")


class DatabaseUrl:
    def __init__(self, url: str) -> None:
        parts = _URL_PATTERN.fullmatch(url.strip()) if url.strip().isprintable() else None
        # With an @ in the query, what looks like the host could be the end of a password.
        is_ambiguous = parts and re.search(r"[?&]\w+=", parts["password"] or "")
        if not parts or is_ambiguous or not _is_valid_location(parts["location"]):
            raise Refusal(
                f"{DATABASE_URL_VARIABLE}, or databaseUrl in config.toml, is not of the form "
                "postgresql://user:password@host:port/database; write an @ in its query as %40"
            )
        pairs = (pair.partition("=") for pair in (parts["query"] or "").split("&") if pair)
        self.options = {unquote(name): unquote(value) for name, _, value in pairs}
        self.options |= {name: unquote(parts[name]) for name in ("user", "password") if parts[name]}
        self.base_url = f"postgresql://{parts['location']}"
        displayed_options = [
            f"{key}={self.options[key]}" for key in ("host", "port", "dbname") if key in self.options
        ]
        self._name = f"{self.base_url}?{'&'.join(displayed_options)}" if displayed_options else self.base_url
        self.ledger_key = f"ledger-{zlib.crc32(self._name.encode()):08x}"  # prefix of its state files

    def __str__(self) -> str:
        return self._name

    def redact_secrets(self, message: str) -> str:
        """A driver's or server's `message` on one line, with passwords redacted."""
        for secret in filter(None, map(self.options.get, _SECRET_KEYS)):
            message = message.replace(secret, "***")
        return " ".join(message.split())

    @property
    def upload_notice(self) -> str:
        return (
            f"This machine now shares its ledger through {self}. Uploaded there: the whole text, time and "
            "folder of each message of yours that is swept, its repository's remote, and its reading; "
            "and, while the service runs, "
            "the host name, each agent's name, title, folder, model, role, state and token count, and the "
            "ranking, whose evidence quotes commands and answers. Transcripts stay here. Whoever can write "
            "to that database can give rules to your agents."
        )


def _is_valid_location(location: str) -> bool:
    hosts, _, database = location.partition("/")
    return not re.search(r"[/:\s]", database) and all(map(_HOST_PATTERN.fullmatch, hosts.split(",")))


def read_configured_url(home: Home) -> str | None:
    """Not cached, so that the service and a command always use the same config file contents."""
    env = read_effective_environment(home)
    if url := get_database_url(env):
        return url
    if env.get(WITHHELD_VARIABLE) == home.directory:
        raise Refusal(
            f"the ledger is at {DATABASE_URL_VARIABLE}, which agents do not inherit, and the keeper could "
            "not supply it; the operator must run `oko down`, then `oko up` with the variable set"
        )
    if not os.path.lexists(home.get_path("config.toml")):
        return None
    return (load_config(home).database_url or "").strip() or None
