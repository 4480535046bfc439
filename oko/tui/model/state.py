"""Everything that a frame is rendered from."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from oko.tui.model.fleet import Fleet, Json, get_agent_key, is_attachable
from oko.tui.model.guard import AnswerGuard
from oko.tui.model.keymap import Keymap
from oko.tui.model.listing import Listing
from oko.tui.model.modals import Modal, Scroll
from oko.tui.model.work import WorkRow, has_workspace
lazy from oko.tui.model.document import Document

type View = Literal["item", "screen", "messages", "diff", "log"]


class Notice(NamedTuple):
    text: str
    is_error: bool = False


@dataclass
class Detail:
    """The state of the detail pane. It is reset when the selection or its dialog changes."""

    view: View | None = None  # None selects the first available view
    scroll: Scroll = field(default_factory=Scroll)
    pan_count: int = 0  # how often a screen that is wider than the pane was panned
    answers: list[Json] = field(default_factory=list)  # to the dialog's earlier questions
    selected_options: set[int] = field(default_factory=set)
    is_answered: bool = False


class UiState:
    def __init__(self, keymap: Keymap) -> None:
        self.keymap = keymap
        self.fleet = Fleet()
        self.listing = Listing(self.fleet)
        self.guard = AnswerGuard()
        self.detail = Detail()
        self.modal: Modal | None = None
        self.notice: Notice | None = None
        self.is_connected = self.is_zoomed = False
        self.screens: dict[str, Json] = {}  # of the subscribed terminal only
        self.messages: dict[str, list[Json]] = {}  # of the subscribed session only
        self.drafts: dict[tuple[str, ...], str] = {}  # unsent texts, by their targets' keys
        self.history: list[str] = []
        self.document: Document | None = None  # the last diff or log that was loaded
        self.exit_lines: list[str] = []  # where removed work was saved; quitting prints them
        self._detail_subject: object = None
        self._previous_agent_key: str | None = None
        self._has_switched_agent = False

    @property
    def agent_key(self) -> str | None:
        row = self.listing.selected_row
        return get_agent_key(row.record) if row and row.record else None

    @property
    def agent(self) -> Json | None:
        return self.fleet.agents.get(self.agent_key or "")

    @property
    def item(self) -> Json | None:
        """The selected item, or the selected agent's open dialog."""
        if (row := self.listing.selected_row) is None or row.record is None:
            return None
        if row.kind == "item":
            return self.fleet.items.get(row.record["id"])
        return self.fleet.dialog_items.get(get_agent_key(row.record))

    @property
    def work(self) -> WorkRow | None:
        if (row := self.listing.selected_row) is None or row.record is None:
            return None
        table = self.fleet.work
        if row.work_key:
            return table.rows.get(row.work_key)
        work = table.find_row(row.record) if row.kind == "item" else None
        return work or (table.find_row(agent) if (agent := self.agent) else None)

    @property
    def quiet_host(self) -> str | None:
        """The selected row's host, if it is not connected."""
        record = self.agent or self.item or self.work
        return record["host"] if record and record.get("quiet") else None

    @property
    def work_target_id(self) -> str | None:
        """The `id` of a `work` method: the workspace's, or else that of an agent that has not ended."""
        if (work := self.work) and has_workspace(work):
            return str(work["key"])
        return self.agent_key if (agent := self.agent) and agent["state"] != "ended" else None

    @property
    def document_subject(self) -> tuple[str, str] | None:
        view = self.view
        return (view, target_id) if view in ("diff", "log") and (target_id := self.work_target_id) else None

    @property
    def dialog(self) -> Json | None:
        return item["dialog"] if (item := self.item) else None

    @property
    def question(self) -> Json | None:
        """The question that the next choice answers."""
        if (item := self.item) and item["kind"] == "question" and item["dialog"]:
            return next(iter(item["dialog"]["questions"][len(self.detail.answers) :]), None)
        return None

    @property
    def views(self) -> list[View]:
        agent, work = self.agent, self.work
        has_checkout = work and has_workspace(work)
        availability_by_view: dict[View, object] = {
            "item": self.item,
            "screen": agent and is_attachable(agent),
            "messages": agent and agent["session"],
            "diff": has_checkout or (self.detail.view == "diff" and self.work_target_id),
            "log": has_checkout or (self.detail.view == "log" and self.work_target_id),
        }
        return [view for view, is_available in availability_by_view.items() if is_available]

    @property
    def view(self) -> View | None:
        views = self.views
        if self.detail.view in views:
            return self.detail.view
        if "item" not in views and "screen" not in views and "diff" in views and (work := self.work):
            return "log" if work["running"] == "setup" or work["failure"] else "diff"
        return next(iter(views), None)

    def sync_selection(self, now: float, *, is_user_choice: bool = False) -> None:
        """Must follow each change that can affect the selection or its dialog."""
        row, dialog = self.listing.selected_row, self.dialog
        subject = row and row.key, (dialog["id"], dialog["request"]) if dialog else None
        if subject != self._detail_subject:
            is_switch = self._previous_agent_key not in (None, self.agent_key) or self.is_agent_unsettled(now)
            self._has_switched_agent, self._previous_agent_key = (
                is_switch and not is_user_choice,
                self.agent_key,
            )
            preserves_view = dialog is None and row is not None and row.kind != "item"
            self._detail_subject, self.detail = subject, Detail(self.detail.view if preserves_view else None)
        self.guard.set_target((subject, len(self.detail.answers)), now, is_user_choice=is_user_choice)

    def is_agent_unsettled(self, now: float) -> bool:
        """Whether the selection has just moved to another agent by itself."""
        return self._has_switched_agent and self.guard.is_delayed(now)

    def store_draft(self, keys: tuple[str, ...], text: str) -> None:
        """Appends to an existing draft, so that neither text is lost."""
        if text.strip():
            self.drafts[keys] = f"{self.drafts[keys]}\n{text}" if keys in self.drafts else text
