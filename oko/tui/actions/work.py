"""Checking, merging, publishing and removing work. A call names a worktree by its id, never by its name."""

from collections.abc import Awaitable, Callable
from functools import partial

from oko.core.errors import Refusal
from oko.core.text import format_count
from oko.tui.context import Context
from oko.tui.model.fleet import Json, get_label
from oko.tui.model.modals import Confirmation, Scroll
from oko.tui.model.state import Notice, View
from oko.tui.model.work import Failure, WorkRow, get_work_repository
lazy from oko.core.work.reports import format_merge, format_merge_failure, format_removal
lazy from oko.tui.actions.trust import offer_trust, trust_project

_MAX_NAMED_ROWS = 8


class WorkActions:
    def __init__(self, context: Context) -> None:
        self._context, self._state, self._table = context, context.state, context.state.fleet.work
        self._env = context.launch_settings["env"]

    def show_view(self, view: View) -> None:
        self._require_target_id()
        self._state.detail.view, self._state.detail.scroll, self._state.detail.pan_count = view, Scroll(), 0
        self._table.reload_count += 1

    def run_check(self, pressed_at: float) -> None:
        self._require_stable_selection(pressed_at)
        target_id, row = self._require_target_id(), self._state.work

        async def call_done() -> str:
            await offer_trust(self._context, {"id": target_id})
            reply = await self._context.feed.call("work.done", id=target_id, env=self._env)
            if reply["failed"]:
                raise Refusal(f"{reply['work']} is not done: {reply['failed']}")
            if reply["verification"]["state"] == "none":
                return f"{reply['work']} is done, unverified: .oko.toml sets no `verify`"
            return f"{reply['work']} is done: the check passed on {reply['verification']['commit']!s:.12}"

        self._start_operation("done", "checking", [row] if row else [], call_done)

    def confirm_merge(self, pressed_at: float, *, squash: bool = False, resolve: bool = False) -> None:
        rows = self._list_worktrees(pressed_at)

        async def call_merge() -> str:
            for row in {get_work_repository(row): row for row in rows}.values():
                await offer_trust(self._context, {"id": row["key"]})
            reply = await self._call_batch("work.merge", rows, squash=squash, resolve=resolve)
            lines = [*format_merge(result) for result in reply["merged"]]
            rows_by_name = {row["name"]: row for row in rows}
            for result in reply["merged"]:
                names = [name for name in result["otherAttempts"] if name not in rows_by_name]
                if merged_row := rows_by_name.get(result["name"]):  # a host may reply with any name
                    self._table.record_other_attempts(merged_row, names)
            if lines and self._table.list_other_attempts():
                key = self._state.keymap.format_key("removeAttempts") or ":removeAttempts"
                lines.insert(1, f"{key} removes the other attempts")
            return self._summarize_batch("merge", rows, reply["failed"], format_merge_failure, lines)

        bases = ", ".join(dict.fromkeys(row["base"] or "the current branch" for row in rows))
        question = f"{'Squash and merge' if squash else 'Merge'} {_join_names(rows, ', then ')} into {bases}?"
        question += " A conflict or a failed check goes to the agent." * resolve
        question += " A merge ends the agent and removes its worktree."
        self._confirm_operation(question, "merge", "merging", rows, call_merge)

    def confirm_removal(self, pressed_at: float) -> None:
        """Discards only the work that the question names, or after a refusal that the user has seen."""
        rows = self._list_worktrees(pressed_at)
        self._confirm_removal(rows, [row for row in rows if self._requires_discard(row)])

    def confirm_attempts_removal(self) -> None:
        if not (rows := self._table.list_other_attempts()):
            raise Refusal("no task that was merged here has another attempt")
        self._confirm_removal(rows, rows)

    def confirm_pull_request(self, pressed_at: float) -> None:
        row = self._require_worktree(pressed_at)

        async def call_pr() -> str:
            await offer_trust(self._context, {"id": row["key"]})
            reply = await self._context.feed.call("work.pr", id=row["key"], env=self._env)
            return f"Pushed {reply['branch']}: {reply['url']}"

        verb = "update its" if row["pullRequest"] else "open a"
        question = f"Push {row['branch']}, and {verb} pull request?"
        self._confirm_operation(question, "pr", "pushing", [row], call_pr)

    def review_trust(self) -> None:
        self._context.run_in_background(
            partial(trust_project, self._context, self._context.get_repository().build_params())
        )

    def confirm_team_start(self) -> None:
        cwd = self._require_local_repository()

        async def call_team_up() -> str:
            await offer_trust(self._context, {"cwd": cwd})
            reply = await self._context.feed.call("team.up", **self._context.launch_settings | {"cwd": cwd})
            text = (
                f"Started {format_count(len(reply['started']), 'agent')}; {len(reply['running'])} already ran"
            )
            return self._summarize_batch("team up", [], reply["failed"], _format_failure, [text])

        self._confirm_operation(f"Start the team of {cwd}?", "team up", "", [], call_team_up)

    def confirm_team_end(self) -> None:
        cwd = self._require_local_repository()

        async def call_team_down() -> str:
            reply = await self._context.feed.call("team.down", cwd=cwd, env=self._env)
            text = f"Ended {format_count(len(reply['ended']), 'agent')}"
            return self._summarize_batch("team down", [], reply["failed"], _format_failure, [text])

        self._confirm_operation(f"End the team of {cwd}?", "team down", "", [], call_team_down)

    def _confirm_removal(self, rows: list[WorkRow], discarded_rows: list[WorkRow]) -> None:
        async def call_remove() -> str:
            lines, failures = [], []
            clean_rows = [row for row in rows if row not in discarded_rows]
            for batch, discard in ((discarded_rows, True), (clean_rows, False)):
                if batch:
                    reply = await self._call_batch("work.remove", batch, discard=discard)
                    failures += reply["failed"]
                    for removal in reply["removed"]:
                        lines += (removal_lines := list(format_removal(removal)))
                        self._state.exit_lines += removal_lines if removal_lines[1:] else []
            return self._summarize_batch("remove", rows, failures, _format_failure, lines)

        question = f"Remove {_join_names(rows)}, with {'their' if rows[1:] else 'its'} agent and branch?"
        if discarded_rows:
            question += (
                f" This discards the unmerged work of {_join_names(discarded_rows)}, "
                "which is saved under a git ref."
            )
        self._confirm_operation(question, "remove", "removing", rows, call_remove)

    def _requires_discard(self, row: WorkRow) -> bool:
        failure = self._table.failures.get(row["key"])
        return bool(row["ahead"] or row["dirty"] or (failure and failure.operation == "remove"))

    async def _call_batch(self, method: str, rows: list[WorkRow], **params: object) -> Json:
        ids = [row["key"] for row in rows]
        reply: Json = await self._context.feed.call(method, ids=ids, env=self._env, **params)
        return reply

    def _summarize_batch(
        self,
        operation: str,
        rows: list[WorkRow],
        failures: list[Json],
        format_failure: Callable[[Json], str],
        success_lines: list[str],
    ) -> str:
        """Records each failure on its row. With any failure it raises `_BatchError`."""
        rows_by_name = {row[field]: row for row in rows for field in ("name", "key")}
        failure_lines = []
        for failure in failures:
            row = rows_by_name.get(failure["name"])
            failure_lines.append(text := format_failure(failure | {"name": (row or failure)["name"]}))
            if row:
                self._table.failures[row["key"]] = Failure(operation, text)
        summary = "; ".join([*failure_lines, *success_lines])
        if failures:
            raise _BatchError(summary)
        return summary

    def _confirm_operation(
        self,
        question: str,
        operation: str,
        pending_label: str,
        rows: list[WorkRow],
        call: Callable[[], Awaitable[str]],
    ) -> None:
        def start_operation() -> None:
            self._state.listing.marks.clear()
            self._start_operation(operation, pending_label, rows, call)

        self._state.modal = Confirmation(question, start_operation)

    def _start_operation(
        self, operation: str, pending_label: str, rows: list[WorkRow], call: Callable[[], Awaitable[str]]
    ) -> None:
        table, keys = self._table, [row["key"] for row in rows]
        if busy_rows := [row for row in rows if row["key"] in table.pending_labels]:
            raise Refusal(f"{busy_rows[0]['name']} is still {table.pending_labels[busy_rows[0]['key']]}")
        for key in keys:
            table.pending_labels[key] = pending_label
            table.failures.pop(key, None)

        async def run_operation() -> None:
            try:
                self._state.notice = Notice(await call())
            except _BatchError:
                raise
            except Refusal as refusal:
                table.failures |= dict.fromkeys(keys, Failure(operation, str(refusal)))
                raise
            finally:
                table.reload_count += 1
                for key in keys:
                    del table.pending_labels[key]

        self._context.run_in_background(run_operation)

    def _list_worktrees(self, pressed_at: float) -> list[WorkRow]:
        """Returns the marked rows' worktrees in the order of marking, or else the selected row's."""
        fleet, rows = self._state.fleet, {}
        for key in self._state.listing.list_marked_keys():
            agent = fleet.agents.get(key)
            row = self._table.find_row(agent) if agent else self._table.rows.get(key)
            if not (row and row["worktree"]):
                raise Refusal(f"{get_label(agent) if agent else key} is marked, but has no worktree")
            rows[row["key"]] = row
        return list(rows.values()) or [self._require_worktree(pressed_at)]

    def _require_worktree(self, pressed_at: float) -> WorkRow:
        self._require_stable_selection(pressed_at)
        if (row := self._state.work) and row["worktree"]:
            return row
        raise Refusal("the selected row has no worktree")

    def _require_local_repository(self) -> str:
        if (location := self._context.get_repository()).host:
            raise Refusal(
                f"the selected row is in {location.format_text()}; run `oko team` in that directory"
            )
        return location.path

    def _require_target_id(self) -> str:
        if target_id := self._state.work_target_id:
            return target_id
        raise Refusal("the selected row has no worktree and no running agent")

    def _require_stable_selection(self, pressed_at: float) -> None:
        if self._state.is_agent_unsettled(pressed_at):
            raise Refusal("the key was ignored: the selection had just moved to another agent")


class _BatchError(Refusal):
    """Its failures are already recorded, each on its own row."""


def _format_failure(failure: Json) -> str:
    return f"{failure['name']}: {failure['cause']}"


def _join_names(rows: list[WorkRow], separator: str = ", ") -> str:
    text = separator.join(row["name"] for row in rows[:_MAX_NAMED_ROWS])
    return f"{text} and {len(rows) - _MAX_NAMED_ROWS} more" if rows[_MAX_NAMED_ROWS:] else text
