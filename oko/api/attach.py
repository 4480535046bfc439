"""Attaching to a terminal."""

from attrs import frozen

from oko.api.command_line import ID_ARGUMENT, NAME_ARGUMENT, Argument
from oko.api.operation import Access, Namespace, Operation, Requires


@frozen
class AttachRequest:
    id: str
    size: tuple[int, int]  # columns and rows
    read_only: bool = False


@frozen
class AttachResponse:
    id: str
    name: str
    detach_key: str  # from the configuration, as is `next_key`; the client handles both
    next_key: str
    supports_lease: bool = True  # and alert frames; an older service has no such key


_COMMAND_DESCRIPTION = (
    "Attach this terminal to an agent's. Ctrl+\\ detaches, and Ctrl+] goes to the next that needs you."
)
_ATTACH_OPTIONS = (
    Argument("--read-only", "show its output, and send no input"),
    Argument(
        "--detach-key",
        "the key that detaches, leaving the agent running (ctrl+\\)",
        is_local=True,
        metavar="KEY",
    ),
)


class AttachOperations[T](Namespace[T]):
    attach = Operation(
        "sessions.attach", AttachRequest, AttachResponse, Access.NO_SESSION, Requires.TERMINALS
    )
    attach.add_command(_COMMAND_DESCRIPTION, ID_ARGUMENT, *_ATTACH_OPTIONS, example="parser")
    attach.add_command(
        _COMMAND_DESCRIPTION, NAME_ARGUMENT, *_ATTACH_OPTIONS, words="attach", example="parser"
    )
