"""Attaches to an agent on this machine or on a host, and then to each that the user switches to."""

import os
import signal
from contextlib import suppress

from oko.cli.parser import Args
from oko.core.text import escape_control_characters
lazy from oko.cli.attach import LocalAttachment
lazy from oko.cli.attach_remote import RemoteAttachment
lazy from oko.cli.attach_viewer import AttachmentEnded, MachineSwitch, Suspended, Viewer
lazy from oko.cli.remote import split_remote_target


def attach_to_target(
    args: Args, target: str, *, read_only: bool = False, detach_key: str | None = None
) -> int:
    """Returns the exit code, which is the agent's if the agent exits while attached."""
    viewer = Viewer(args, read_only, detach_key)
    attachment = _build_attachment(viewer, target)
    while True:
        try:
            return attachment.run()
        except Suspended:
            os.kill(os.getpid(), signal.SIGTSTP)
        except MachineSwitch as switch:
            viewer.has_switched_machine = True
            attachment = _build_attachment(viewer, switch.terminal_id)
        except AttachmentEnded as end_exception:
            cause = end_exception.cause or f"detached; `oko sessions attach {attachment.name}` returns to it"
            with suppress(OSError):
                print(escape_control_characters(f"[{attachment.name}: {cause}]"), flush=True)
            return 128 - end_exception.status if end_exception.status < 0 else end_exception.status


def _build_attachment(viewer: Viewer, target: str) -> LocalAttachment | RemoteAttachment:
    identifier, host = split_remote_target(target) if "@" in target else (target, None)
    return RemoteAttachment(viewer, identifier, host) if host else LocalAttachment(viewer, target)
