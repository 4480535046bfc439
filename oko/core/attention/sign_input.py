"""The input and the result types of a sign's rule."""

import math
from collections.abc import Sequence

from attrs import evolve, frozen

from oko.core.attention.actions import SignAction
from oko.core.attention.declaration import AttentionDeclaration
from oko.core.attention.norms import Norms, get_observation_start
from oko.core.attention.progress import DefectClaim, get_last_progress_time
from oko.core.attention.reports import WorkReport
from oko.core.delivery.records import NEW_DEFECT
from oko.core.delivery.undelivered import FailedDelivery
from oko.core.governance.blockers import Blocker
from oko.core.governance.defects import OpenWork
from oko.core.intervals import TimeInterval
from oko.core.ledger.tasks import OpenTask
from oko.core.program_summary import ProgramSummary
from oko.core.roles import RoleName
from oko.core.state_reports import ReportedStatus
from oko.core.terminals import AgentState, TerminalStatus
from oko.core.transcripts.activity import Activity
from oko.core.waits import Wait
from oko.core.work.status import AgentOverlap, WorkState


@frozen(kw_only=True)
class SignInput:
    label: str  # the agent's identifier in commands
    state: AgentState
    activity: Activity | None
    terminal: TerminalStatus | None = None
    reported_status: ReportedStatus | None = None
    role: RoleName | None = None
    supervisor: str | None = None
    open_work: Sequence[OpenWork] = ()
    open_tasks: Sequence[OpenTask] = ()
    undelivered: Sequence[FailedDelivery] = ()
    claims: Sequence[DefectClaim] = ()
    blockers: Sequence[Blocker] = ()
    reports: Sequence[WorkReport] = ()
    registered_waits: Sequence[Wait] = ()  # waits of live descendants of its process
    printed_waits: Sequence[Wait] = ()  # known only from its transcript
    pauses: Sequence[TimeInterval] = ()  # intervals of system sleep or an open dialog
    work: WorkState | None = None
    overlaps: Sequence[AgentOverlap] = ()
    cost: float | None = None  # US dollars; None unless it has a budget
    budget: float | None = None

    @property
    def is_in_terminal(self) -> bool:
        return self.terminal is not None and self.terminal.is_running

    @property
    def is_plain_program(self) -> bool:
        return self.terminal is not None and self.terminal.launch.is_plain_program

    @property
    def program(self) -> ProgramSummary | None:
        return self.terminal.program if self.terminal else None

    @property
    def dialog_source(self) -> TerminalStatus | ReportedStatus | None:
        """The status that reports its dialogs. None if only its transcript is known."""
        if self.is_in_terminal:
            return self.terminal
        return self.reported_status if self.reported_status and self.reported_status.is_running else None

    @property
    def dialogs_seen_since(self) -> float:
        return get_observation_start(self.reported_status, has_terminal=self.terminal is not None)

    @property
    def call_output_at(self) -> float:
        statuses = self.terminal, self.reported_status
        return max((status.call_output_at for status in statuses if status), default=0.0)

    @property
    def has_draft(self) -> bool:
        return self.terminal is not None and self.terminal.is_running and self.terminal.has_draft

    @property
    def held_count(self) -> int:
        """The number of messages queued for its terminal."""
        return self.terminal.held if self.terminal and self.terminal.is_running else 0

    @property
    def has_work(self) -> bool:
        return bool(self.open_work or self.open_tasks)

    @property
    def has_changed_since_done(self) -> bool:
        return self.work is not None and self.work.has_changed_since_done

    @property
    def was_interrupted(self) -> bool:
        """Whether it was resumed after its process died during a turn, and has received no message since."""
        if not (self.terminal and self.terminal.is_running):
            return False
        interrupted_at = self.terminal.launch.interrupted_at
        return interrupted_at is not None and self.last_message_at <= max(interrupted_at, self.launched_at)

    @property
    def launched_at(self) -> float:
        """Anything that started earlier ended with an earlier process."""
        return self.terminal.launch.started_at if self.terminal and self.terminal.is_running else 0.0

    @property
    def last_message_at(self) -> float:
        if self.program:
            return self.program.turn_started_at
        return self.activity.last_message_at if self.activity else 0.0

    @property
    def last_progress_at(self) -> float:
        return get_last_progress_time(self.activity, self.claims)

    def build_action(self, verb: str, **flags: str | int) -> SignAction:
        return SignAction(f"sessions {verb}", {"id": self.label}, flags)

    def build_read_action(self, message_count: int) -> SignAction:
        if self.is_plain_program:
            return self.build_action("screen")
        return self.build_action("messages", last=message_count)

    def build_clear_draft_action(self) -> tuple[str, SignAction]:
        if self.state is AgentState.IDLE and self.terminal and not self.terminal.viewers:
            return "draft", self.build_action("discard")
        return "typing", self.build_action("attach")

    def build_resend_action(self, text: FailedDelivery) -> tuple[str, SignAction]:
        if not text.is_retryable:
            return "unproved", self.build_read_action(6)
        case, action = self._build_delivery_action("")
        if "text" not in action.flags:
            return case, action
        flags = {name: value for name, value in action.flags.items() if name != "text"} | {"text-of": text.id}
        return "resend", evolve(action, flags=flags | ({"defect": text.defect} if text.defect else {}))

    def build_send_action(self, text: str, *, redirect: bool = False) -> tuple[str, SignAction]:
        """Returns the case and the action that deliver `text`, or that remove what blocks its delivery.

        A plain program might run `text` as a command, so the action leaves the words to the operator.
        """
        if self.is_plain_program and self.is_in_terminal:
            return "program", self.build_action("attach")
        return self._build_delivery_action(text, redirect=redirect)

    def _build_delivery_action(self, text: str, *, redirect: bool = False) -> tuple[str, SignAction]:
        if self.is_plain_program and not self.is_in_terminal:
            return "restart", SignAction("restart", {"id": self.label})
        if self.state is AgentState.DIALOG and self.is_in_terminal:
            return "dialog", self.build_action("attach")
        if self.has_draft and not (self.terminal and self.terminal.is_channel_connected):
            return self.build_clear_draft_action()
        flags: dict[str, str | int] = {}
        is_on_feature = self.work and self.work.workspace.item and self.work.workspace.item.is_feature
        if self.role is RoleName.EXECUTOR or (self.open_work and not is_on_feature):
            flags["defect"] = self.open_work[0].defect if self.open_work else NEW_DEFECT
        if self.is_in_terminal:
            flags |= {"intervention": "redirect"} if redirect else {}
            return "terminal", self.build_action("send", **flags, text=text, submit=True)
        if self.state in (AgentState.WORKING, AgentState.DIALOG):
            return "window", self.build_action("messages", last=6)
        return "outside", self.build_action("resume", **flags, text=text)


@frozen
class EvaluationContext:
    declaration: AttentionDeclaration
    norms: Norms
    now: float


@frozen
class SignMatch:
    evidence: str
    case: str  # selects the action's template
    action: SignAction
    occasion: object  # its repr distinguishes this occurrence of the sign from a later one
    until: float = math.inf  # when it may change without new input


@frozen
class RecheckAt:
    """The sign may become active at `timestamp`, if nothing changes first."""

    timestamp: float


RuleResult = SignMatch | RecheckAt | None
