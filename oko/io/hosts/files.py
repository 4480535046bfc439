"""The list of hosts, and the last rows of each."""

import os
from collections.abc import Mapping
from contextlib import suppress

from attrs import Factory, evolve, frozen

from oko.core.hosts.protocol import AgentRow
from oko.core.inbox.items import InboxItem
from oko.core.work.rows import WorkRow
from oko.io.hosts.ssh import SshTarget
from oko.io.hosts.summaries import HOSTS_FILENAME, get_rows_filename
from oko.io.storage.documents import Document
from oko.io.system.home import Home


@frozen(kw_only=True)
class HostEntry:
    name: str
    destination: str
    command: str | None = None  # the path of `oko` there
    machine: str = ""  # its id when it was added

    def build_ssh_target(self, home: Home) -> SshTarget:
        return SshTarget(home, self.name, self.destination, self.command)


@frozen
class StoredHosts:
    hosts: tuple[HostEntry, ...] = ()


@frozen(kw_only=True)
class StoredRows:
    """Qualified. `oko.io.hosts.summaries` reads the names and `counts` as plain JSON."""

    saved_at: float  # from which each agent's `silent_seconds` continues
    agents: tuple[AgentRow, ...] = ()
    inbox: tuple[InboxItem, ...] = ()
    work: tuple[WorkRow, ...] = ()
    counts: Mapping[str, int] = Factory(dict)


HOSTS_DOCUMENT = Document(HOSTS_FILENAME, StoredHosts, "the list of hosts")
_ROWS_DOCUMENT = Document(get_rows_filename("NAME"), StoredRows, "a host's last rows", is_optional=True)


def get_rows_document(host: str) -> Document[StoredRows]:
    return evolve(_ROWS_DOCUMENT, name=get_rows_filename(host))


def delete_rows(home: Home, host: str) -> None:
    with suppress(OSError):
        os.unlink(home.get_path(get_rows_filename(host)))
