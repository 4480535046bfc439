"""One agent's state, as the inbox's rules read it."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import Factory, frozen

from oko.core.agents import Agent
from oko.core.attention.ranking import Sign
from oko.core.delivery.undelivered import FailedDelivery
from oko.core.dialog_requests import RequestSource
from oko.core.inbox.items import InboxItem, InboxKind
from oko.core.inbox.memory import AgentMemory, MarkState
from oko.core.screen_state import Dialog, DialogKind
from oko.core.shell import quote_identifier
from oko.core.state_reports import ReportedStatus
from oko.core.terminals import AgentState, ExitReason, TerminalStatus
from oko.core.text import escape_control_characters, truncate_to_line
from oko.core.times import format_time
from oko.core.transcripts.activity import Activity, RunningCall
from oko.core.transcripts.call_categories import PLAN_APPROVAL_TOOL, CallCategory
from oko.core.transcripts.events import TurnEnd
from oko.core.transcripts.repetition import get_reply_start
from oko.core.work.status import WorkState

RETENTION_SECONDS = 7 * 86400.0  # of a `finished` or `died` item
SUMMARY_WIDTH = 200


@frozen(kw_only=True)
class InboxInput:
    key: str
    label: str  # for commands: its name only while it runs, since a later agent may take that
    agent: Agent
    now: float
    since: float  # an earlier turn or exit makes no new item
    memory: AgentMemory = Factory(AgentMemory)
    activity: Activity | None = None
    terminal: TerminalStatus | None = None
    reported_status: ReportedStatus | None = None
    has_work: bool = False
    work: WorkState | None = None
    is_overlap_listed: bool = False  # the items of the other agents cover its overlaps
    was_switched_away: bool = False  # its terminal has left it, as at `/clear`
    signs: Sequence[Sign] = ()  # without the snoozed ones
    undelivered: Sequence[FailedDelivery] = ()
    retry_commands: Mapping[str, str | None] = Factory(dict)  # by delivery id
    get_last_screen: Callable[[str], str] = lambda _: ""  # by terminal id; it may replay a journal
    request: str | None = None  # built from `request_source`; None until its files are read

    @property
    def running_terminal(self) -> TerminalStatus | None:
        return self.terminal if self.terminal and self.terminal.is_running else None

    @property
    def dialog(self) -> Dialog | None:
        source = self.running_terminal or self.reported_status
        return source.dialog if source else None

    @property
    def question_call(self) -> RunningCall | None:
        calls = self.activity.running if self.activity else ()
        return next((call for call in calls if call.purpose is CallCategory.ASK), None)

    @property
    def external_dialog(self) -> Dialog | None:
        """From the CLI's own report, or else from an open call that asks the user."""
        if self.agent.state is AgentState.ENDED:
            return None
        if self.dialog is None and self.agent.state is AgentState.WORKING and (call := self.question_call):
            return Dialog(DialogKind.PLAN if call.tool == PLAN_APPROVAL_TOOL else DialogKind.QUESTION, "")
        return self.dialog

    @property
    def request_source(self) -> RequestSource | None:
        """None if there is no dialog, or nothing to add to its text."""
        terminal, activity = self.running_terminal, self.activity
        if not (dialog := self.dialog if terminal else self.external_dialog) or not dialog.blocks_turn:
            return None
        if dialog.is_complete or not activity:
            return RequestSource(dialog, self.agent.cwd) if dialog.describe_edits else None
        calls = activity.list_open_calls(terminal.launch.started_at if terminal else activity.last_message_at)
        return RequestSource(dialog, self.agent.cwd, calls) if calls else None

    @property
    def is_closed(self) -> bool:
        """Whether someone ended the session on purpose, which counts as reading its last answer."""
        if self.agent.state is not AgentState.ENDED:
            return False
        if self.terminal:
            launch = self.terminal.launch
            if launch.is_plain_program and launch.ending is ExitReason.EXITED:
                return False  # its exit is the result to read
            will_continue = launch.is_restarted or launch.ending is ExitReason.SHUT_DOWN
            return not (will_continue or has_exited_unexpectedly(self.terminal, self.activity))
        return self.activity is not None and not self.activity.turn_evidence.is_headless

    @property
    def recheck_at(self) -> float:
        """When the items may change without new input."""
        report_times = (failure.reportable_at for failure in self.undelivered)
        return min((timestamp for timestamp in report_times if timestamp > self.now), default=math.inf)

    @property
    def last_answer(self) -> str | None:
        """The start of the answer that ended its last turn."""
        activity = self.activity
        return (
            get_reply_start(activity.final_text)
            if activity and activity.turn_end is TurnEnd.ANSWERED
            else None
        )

    def has_sign(self, *names: str) -> bool:
        return any(sign.sign in names for sign in self.signs)

    def is_unread(self, item: InboxItem) -> bool:
        mark = self.memory.marks.get(item.id)
        return mark is None or mark.state is MarkState.UNREAD

    def format_command(self, words: str, flags: str = "") -> str:
        return f"oko {words} {quote_identifier(self.label)} {flags}".rstrip()

    def compute_item_id(self, kind: InboxKind, occasion: object) -> str:
        """`occasion` distinguishes the item from a later one of `kind`, also across restarts."""
        return hashlib.blake2b(ascii((self.key, kind.value, occasion)).encode(), digest_size=5).hexdigest()

    def build_item(
        self, kind: InboxKind, occasion: object, timestamp: float, summary: str, **fields: Any
    ) -> InboxItem:
        agent = self.agent
        is_external = not self.running_terminal and agent.state is not AgentState.ENDED
        return InboxItem(
            id=self.compute_item_id(kind, occasion),
            kind=kind,
            session=agent.session,
            name=agent.name,
            terminal=None if is_external else agent.terminal,
            title=agent.title,
            cwd=agent.cwd,
            at=format_time(min(timestamp, self.now)),
            summary=escape_control_characters(truncate_to_line(summary, SUMMARY_WIDTH)),
            **fields,
        )

    def is_eligible(self, kind: InboxKind, occasion: object, timestamp: float, earliest_at: float) -> bool:
        """`earliest_at` applies only to an item that the inbox has not had yet."""
        if timestamp < self.now - RETENTION_SECONDS:
            return False
        return timestamp >= earliest_at or self.compute_item_id(kind, occasion) in self.memory.marks

    def list_retained_items(self, kind: InboxKind, *, followed: bool = False) -> list[InboxItem]:
        cutoff_time = format_time(self.now - RETENTION_SECONDS)
        items = (item for item in self.memory.retained_items if item.kind is kind and item.at >= cutoff_time)
        return [item for item in items if item.followed == followed and not item.work]

    def find_retained_item(self, kind: InboxKind) -> InboxItem | None:
        return next(iter(self.list_retained_items(kind)), None)


def has_exited_unexpectedly(terminal: TerminalStatus, activity: Activity | None) -> bool:
    """Whether its process ended without a request, and either failed or left a turn open."""
    launch = terminal.launch
    if terminal.is_running or launch.ending in (ExitReason.ENDED, ExitReason.SHUT_DOWN):
        return False
    has_open_turn = bool(activity and activity.turn_open and activity.last_message_at >= launch.started_at)
    return launch.ending is not ExitReason.EXITED or launch.exit_status != 0 or has_open_turn
