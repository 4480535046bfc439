"""The parameters and the response that `sessions.start` and `sessions.resume` share."""

from collections.abc import Mapping

from attrs import frozen

from oko.api.command_line import Argument, build_local_flag
from oko.api.deliveries import UndeliveredMessage
from oko.api.send import MESSAGE_ARGUMENTS
from oko.core.delivery.state import DeliveryStatus, Intervention
from oko.core.os_text import OsText
from oko.core.send_report import FailedMessage, SentMessage


@frozen(kw_only=True)
class LaunchOptions:
    env: Mapping[OsText, OsText] | None = None  # defaults to the service's environment
    umask: int | None = None  # defaults to the keeper's umask
    background: str | None = None  # `#rrggbb`; defaults to that of the latest launch
    model: str | None = None
    args: tuple[str, ...] = ()
    size: tuple[int, int] | None = None  # columns and rows
    wait: bool = True  # until it accepts input; a user who attaches watches the startup instead
    text: str | None = None
    text_of: str | None = None
    defect: str | None = None
    assign: bool = False
    as_standing: bool = False
    intervention: Intervention = Intervention.MESSAGE


@frozen(kw_only=True)
class LaunchResponse:
    id: str
    name: str
    session: str | None
    transcript: str | None
    harness: str
    pid: int
    cwd: str
    worktree: str | None
    delivery: DeliveryStatus | None = None
    sent: tuple[SentMessage, ...] = ()
    failed: tuple[FailedMessage, ...] = ()
    # Messages that were queued for a resumed session, and failed.
    undelivered: tuple[UndeliveredMessage, ...] = ()
    interrupted: bool = False  # its last process exited during a turn that was not continued


LAUNCH_ARGUMENTS = (
    Argument("--model", "the model, which is passed to the CLI"),
    Argument("--text", "a first message to submit, or - to read it from stdin"),
    *MESSAGE_ARGUMENTS,
    build_local_flag("--attach", "attach this terminal to it"),
)
# No `args`: with them, a sandboxed session could start a CLI that skips its permission checks.
LAUNCH_PARAMETERS = {"text": "a first message to submit"}
