"""The rows of the list, and the selection, filter and marks. A selection is a row's key, never an index."""

import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from oko.tui.model.fleet import Fleet, Json, get_agent_key, get_label, is_attachable, is_pending
from oko.tui.model.work import Location, get_work_repository


class Row(NamedTuple):
    kind: Literal["heading", "note", "item", "agent", "work"]
    text: str = ""
    record: Json | None = None  # the item or the agent, as of the last rebuild
    key: str = ""  # empty unless the row can be selected
    depth: int = 0
    name_length: int = 0  # with its indent
    work_key: str | None = None  # of a `work` row, which is a worktree with no listed agent


class Listing:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.rows: list[Row] = []
        self.item_keys: list[str] = []
        self.filter_text = ""
        self.includes_ended = False
        self.marks: set[str] = set()  # agent keys, or the key of a worktree that has no agent
        self._mark_order: dict[str, None] = {}
        self.opened_item_id: str | None = None  # stays listed, although it is read, while it is selected
        self.follows_inbox = True  # whether a new item takes the selection from an agent's row
        self.scroll_offset = 0
        self.max_name_length = 0  # with its indent
        self._selected_key: str | None = None
        self._indexes_by_key: dict[str, int] = {}
        self._selectable_indexes: list[int] = []
        self._item_rows: dict[str, Row] = {}  # by item id
        self._agent_rows: list[Row] = []
        self._retained_key: str | None = None
        self._visited_keys: set[str | None] = set()

    @property
    def selected_index(self) -> int | None:
        return self._indexes_by_key.get(self._selected_key or "")

    @property
    def selected_row(self) -> Row | None:
        return None if (index := self.selected_index) is None else self.rows[index]

    def rebuild_rows(self, *, preserves_agent_rows: bool = False) -> None:
        """With `preserves_agent_rows`, only items have changed, so the agents need not be sorted again."""
        previous_row, previous_index = self.selected_row, self.selected_index
        if (retained_key := self._find_retained_key()) != self._retained_key or not preserves_agent_rows:
            self._agent_rows, self._retained_key = list(self._build_agent_rows(retained_key)), retained_key
            self.marks &= self._fleet.agents.keys() | self._fleet.work.rows.keys()
        self._item_rows = self._build_item_rows()
        empty_message = Row("note", "No item matches." if self.filter_text else "Nothing needs you.")
        self.rows = [
            Row("heading", "Inbox"),
            *(self._item_rows.values() or [empty_message]),
            *self._agent_rows,
        ]
        self._indexes_by_key = {row.key: index for index, row in enumerate(self.rows) if row.key}
        self._selectable_indexes = list(self._indexes_by_key.values())
        self.max_name_length = max([row.name_length for row in self.rows])
        item_keys = self.item_keys = [row.key for row in self._item_rows.values()]
        was_item_selected = previous_row is not None and previous_row.kind == "item"
        if self._selected_key not in self._indexes_by_key:
            self._selected_key = self._find_successor(previous_row, previous_index or 0, item_keys)
            self.follows_inbox |= was_item_selected
        elif item_keys and self.follows_inbox and not was_item_selected:
            self._selected_key = item_keys[0]

    def select_key(self, key: str) -> None:
        if key in self._indexes_by_key and key != self._selected_key:
            self._selected_key, self.opened_item_id = key, None
        self.follows_inbox = False

    def move_selection(self, row_count: int) -> None:
        if (index := self.selected_index) is not None:
            selectable_indexes = self._selectable_indexes
            position = max(
                0, min(len(selectable_indexes) - 1, bisect_left(selectable_indexes, index) + row_count)
            )
            self.select_key(self.rows[selectable_indexes[position]].key)

    def count_selectable_rows(self, start_index: int) -> int:
        return len(self._selectable_indexes) - bisect_left(self._selectable_indexes, start_index)

    def select_next_item(self) -> bool:
        """Selects the most urgent item that this cycle has not visited. Returns False if none is listed."""
        if keys := self.item_keys:
            self._visited_keys = (self._visited_keys | {self._selected_key}) & set(keys)
            if len(self._visited_keys) == len(keys):
                self._visited_keys.clear()
            candidates = (key for key in keys if key not in self._visited_keys and key != self._selected_key)
            self.select_key(next(candidates, keys[0]))
        return bool(keys)

    def toggle_mark(self, key: str) -> None:
        self.marks ^= {key}
        self._mark_order = dict.fromkeys([*self.list_marked_keys(exclude=key), key])

    def list_marked_keys(self, exclude: str | None = None) -> list[str]:
        """Returns them in the order of marking."""
        return [key for key in self._mark_order if key in self.marks and key != exclude]

    def toggle_all_marks(self) -> None:
        agents = (row.record for row in self.rows if row.kind == "agent" and row.record)
        self._mark_order = dict.fromkeys(get_agent_key(agent) for agent in agents if is_attachable(agent))
        self.marks = set() if self._mark_order.keys() <= self.marks else set(self._mark_order)

    def scroll_to_selection(self, height: int) -> None:
        index = self.selected_index or 0
        scroll_margin = min(2, (height - 1) // 2)
        offset = min(max(self.scroll_offset, index + scroll_margin + 1 - height), index - scroll_margin)
        self.scroll_offset = max(0, min(offset, len(self.rows) - height))

    def _find_successor(self, row: Row | None, index: int, item_keys: list[str]) -> str | None:
        """Prefers the next item, then the same agent, even under a new key, then a neighbour.

        After the last dialog it takes the first item, which may be a dialog that was skipped.
        """
        if item_keys and (self.follows_inbox or row is None or row.kind == "item"):
            if row is None or row.kind != "item" or index > len(item_keys):
                return item_keys[0]
            was_last_dialog = _has_dialog(row) and not _has_dialog(self.rows[index])
            return item_keys[0 if was_last_dialog else index - 1]
        if row and row.record:
            if (key := f"agent {get_agent_key(row.record)}") in self._indexes_by_key:
                return key
            for other in self.rows:
                if other.kind == "agent" and other.record and _has_same_process(other.record, row.record):
                    return other.key
            if work_key := self._find_work_key(row):
                for other in self._agent_rows:
                    if self._find_work_key(other) == work_key:
                        return other.key
        return min(self._indexes_by_key, key=lambda key: abs(self._indexes_by_key[key] - index), default=None)

    def _find_work_key(self, row: Row) -> str | None:
        work = row.record and self._fleet.work.find_row(row.record)
        return row.work_key or (work["key"] if work else None)

    def _find_retained_key(self) -> str | None:
        """The selected agent stays listed if it ends, so a restart does not move the selection to another.

        After `/clear` the selection goes to the terminal's new session instead.
        """
        if (row := self.selected_row) is None or row.kind != "agent" or row.record is None:
            return None
        key = get_agent_key(row.record)
        if self._fleet.agents.get(key, row.record)["state"] != "ended":
            return None
        agents = filter(is_attachable, self._fleet.agents.values())
        has_live_process = any(_has_same_process(agent, row.record) for agent in agents)
        return None if has_live_process else key

    def _build_item_rows(self) -> dict[str, Row]:
        """Reuses the row of each item that has not changed."""
        rows, agents = {}, self._fleet.agents
        for item in self._fleet.sorted_items:
            if not (is_pending(item) or item["id"] == self.opened_item_id):
                continue
            if self.filter_text and not self._matches_filter(agents.get(get_agent_key(item), item), item):
                continue
            if (row := self._item_rows.get(item["id"])) is None or row.record is not item:
                row = Row("item", "", item, f"item {item['id']}", 0, len(get_label(item)))
            rows[item["id"]] = row
        return rows

    def _build_agent_rows(self, retained_key: str | None) -> Iterator[Row]:
        """The order ignores state and activity, so a row stays in position while its agent works."""
        agents = {
            key: agent
            for key, agent in self._fleet.agents.items()
            if self.includes_ended or agent["state"] != "ended" or key == retained_key
        }
        row_groups: dict[Location, list[tuple[tuple[str, ...], Row]]] = defaultdict(list)
        for repository, sort_name, row in self._build_work_rows(agents.values()):
            row_groups[repository].append(((sort_name, row.key), row))
        if self.filter_text:
            agents = {key: agent for key, agent in agents.items() if self._matches_filter(agent)}
        for key, agent in agents.items():
            supervisor = agents.get(agent["supervisor"])
            sort_key: tuple[str, ...] = (_build_sort_name(agent), key)
            if supervisor:
                sort_key = (_build_sort_name(supervisor), agent["supervisor"], *sort_key)
            depth = int(supervisor is not None)
            row = Row("agent", "", agent, f"agent {key}", depth, len(get_label(agent)) + 2 * depth)
            row_groups[self._fleet.get_repository(supervisor or agent)].append((sort_key, row))
        names = {root: os.path.basename(root.path) for root in row_groups}
        name_counts = Counter((root.host, name) for root, name in names.items())
        for root in sorted(row_groups, key=lambda root: (root.host or "", names[root], root.path)):
            is_unique = names[root] and name_counts[root.host, names[root]] == 1
            label = names[root] if is_unique else root.path or "No directory"
            yield Row("note")
            yield Row("heading", Location(root.host, label).format_text())
            yield from (row for _, row in sorted(row_groups[root], key=lambda entry: entry[0]))

    def _build_work_rows(self, listed_agents: Iterable[Json]) -> Iterator[tuple[Location, str, Row]]:
        """Yields the repository, the sort name and the row of each worktree that has no listed agent."""
        table = self._fleet.work
        linked_rows = map(table.find_row, listed_agents) if table.rows else ()
        for key in table.rows.keys() - {work["key"] for work in linked_rows if work}:
            if (work := table.rows[key])["worktree"]:
                session = work["owner"] if work["owner"] in self._fleet.agents else key
                record = {"session": session, "terminal": None, "name": work["name"], "cwd": work["worktree"]}
                record["host"] = work.get("host")
                if self._matches_filter(record):
                    row = Row("work", "", record, f"work {key}", 0, len(work["name"]), key)
                    yield get_work_repository(work), _build_sort_name(record), row

    def _matches_filter(self, agent: Json, item: Json | None = None) -> bool:
        if not self.filter_text:
            return True
        values = [get_label(agent), *map(agent.get, ("harness", "title", "cwd", "role", "state"))]
        values += [item["kind"], item["summary"]] if item else []
        if work := self._fleet.work.find_row(agent):
            values += [work["id"], work["title"], work["verification"]["state"]]
        text = " ".join(filter(None, values)).casefold()
        return all(word in text for word in self.filter_text.casefold().split())


def _has_dialog(item_row: Row) -> bool:
    return bool(item_row.record and item_row.record["dialog"])


def _has_same_process(agent: Json, other: Json) -> bool:
    return bool(agent["terminal"]) and agent["terminal"] == other["terminal"]


def _build_sort_name(agent: Json) -> str:
    """Named agents come first, and `a2` precedes `a10`."""
    label = get_label(agent).casefold().partition("@")[0]
    base_name = label.rstrip("0123456789")
    return f"{not agent['name']:d}{base_name}\0{label[len(base_name) :]:0>12}"
