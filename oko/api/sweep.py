"""Populating the ledger."""

from attrs import Factory, define, frozen

from oko.api.command_line import Argument, build_local_flag
from oko.api.ledger_scope import SCOPE_ARGUMENTS, LedgerRequest, LedgerScopeRequest
from oko.api.operation import Access, Namespace, Operation
from oko.core.entries import ReadError
from oko.core.ledger.records import Reading
from oko.core.ledger.reports import CopyResult, LedgerStatus, OrphanedReading


@frozen(kw_only=True)
class SweepRequest(LedgerScopeRequest):
    reconcile: bool = False


@define
class SweepResponse:
    sessions: int = 0
    stored: int = 0  # messages that were new
    waiting: dict[str, int] = Factory(dict)  # by session: stored messages with no reading
    unattributed: dict[str, int] = Factory(
        dict
    )  # by session: messages not stored, as their sender is unknown
    model: str | None = None  # where `tasks.read` would send them, if the caller may call it
    lost: list[OrphanedReading] = Factory(list)
    failed: list[ReadError] = Factory(list)
    unread: list[ReadError] = Factory(list)


@frozen(kw_only=True)
class ClassifyRequest(LedgerRequest):
    waiting: dict[str, int]  # as returned by `tasks.sweep`; limits how many are sent


@define
class ClassifyResponse:
    read: int = 0
    kinds: dict[str, int] = Factory(dict)
    rules: list[Reading] = Factory(list)
    failures: list[str] = Factory(list)


class SweepOperations[T](Namespace[T]):
    sweep = Operation(
        "tasks.sweep", SweepRequest, SweepResponse, Access.ANY_SESSION, cancel_on_disconnect=True
    )
    sweep.add_command(
        "Store the operator's messages, and have the model classify those that have no reading.\n\n"
        "The default scope is the live sessions, and those that have a role or a reading.",
        *SCOPE_ARGUMENTS,
        Argument("--all", "every session on this machine, however old"),
        Argument("--reconcile", "where a transcript and the ledger differ, use the transcript"),
        build_local_flag("--no-model", "only store, and print how many messages the model would be sent"),
        example="--all --no-model",
    )

    read = Operation(
        "tasks.read", ClassifyRequest, ClassifyResponse, Access.NO_SESSION, cancel_on_disconnect=True
    )

    status = Operation("tasks.status", LedgerRequest, LedgerStatus, Access.ANY_SESSION)

    copy = Operation("tasks.copy", LedgerRequest, CopyResult, Access.NO_SESSION)
    copy.add_command(
        "Copy this machine's local ledger into the shared one. It only adds, so it can be run again.",
        example_prefix="OKO_DATABASE_URL=postgresql://oko@db.example/oko ",
    )
