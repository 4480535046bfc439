"""This machine's identity in a shared ledger."""

import os

from attrs import frozen

from oko.core.errors import Refusal
from oko.io.storage.documents import Document
from oko.io.system.files import lock_file
from oko.io.system.home import Home


@frozen
class _Machine:
    id: str


_MACHINE_DOCUMENT = Document("machine.json", _Machine, "this machine's id")


def load_machine_id(home: Home) -> str:
    """Generated once for each state directory. Host names can change and are not unique."""
    if machine := _MACHINE_DOCUMENT.read(home):
        return machine.id
    try:
        with lock_file(os.path.join(home.ensure_directory(), "machine.lock"), timeout_seconds=10.0):
            if not (machine := _MACHINE_DOCUMENT.read(home)):
                _MACHINE_DOCUMENT.write(home, machine := _Machine(os.urandom(8).hex()))
    except OSError as error:
        raise Refusal(f"this machine's id cannot be stored in {home.directory}: {error}") from error
    return machine.id


def get_machine_name() -> str:
    name = os.environ.get("OKO_MACHINE", "").strip() or os.uname().nodename
    return name.encode(errors="replace").decode()
