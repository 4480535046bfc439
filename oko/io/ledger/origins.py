"""The repository of each directory in which a session received a message.

It is recorded with the first message, because a worktree may be deleted before a message is read as a rule.
"""

import msgspec
from attrs import evolve

from oko.core.errors import Refusal
from oko.core.ledger.records import get_session_key
from oko.core.ledger.repository import Repository
from oko.io.ledger.database import LedgerTransaction
from oko.io.system.repository import identify_repository, is_outside_repositories

Origins = dict[str, Repository | None]  # by directory; None for one outside any repository

_REPOSITORY_DECODER = msgspec.json.Decoder(Repository)


def encode_repository(db: LedgerTransaction, repository: Repository | None) -> str | None:
    if repository is None:
        return None
    return msgspec.json.encode(evolve(repository, machine=repository.machine or db.machine)).decode()


def decode_repository(encoded_repository: str | None, own_machine: str) -> Repository | None:
    if encoded_repository is None:
        return None
    try:
        repository = _REPOSITORY_DECODER.decode(encoded_repository)
    except (ValueError, TypeError) as error:
        raise Refusal(f"the stored repository {encoded_repository!r:.80} is malformed: {error}") from error
    return evolve(repository, machine=None) if repository.machine == own_machine else repository


def read_origins(db: LedgerTransaction, session: str) -> Origins:
    query = "SELECT cwd, repository FROM oko_origins WHERE session_key = :key"
    rows = db.fetch_rows(query, key=get_session_key(session))
    return {cwd: decode_repository(stored_repository, db.machine) for cwd, stored_repository in rows}


def insert_origins(db: LedgerTransaction, session: str, origins: Origins) -> None:
    rows = [
        {"key": get_session_key(session), "cwd": cwd, "repository": encode_repository(db, repository)}
        for cwd, repository in origins.items()
    ]
    db.execute_batch("INSERT INTO oko_origins VALUES (:key, :cwd, :repository) ON CONFLICT DO NOTHING", rows)


def record_origin(db: LedgerTransaction, session: str, cwd: str | None) -> Repository | None:
    """Returns the stored repository for `cwd`. The caller has locked `session`."""
    if not cwd:
        return None
    if cwd not in (origins := read_origins(db, session)):
        ((machine,),) = db.fetch_rows(
            "SELECT machine FROM oko_sessions WHERE session_key = :key", key=get_session_key(session)
        )
        if machine != db.machine:  # `cwd` is on another machine's file system
            return Repository(cwd, machine=machine)
        origins = {cwd: None if is_outside_repositories(cwd) else identify_repository(cwd)}
        insert_origins(db, session, origins)
    return origins[cwd]
