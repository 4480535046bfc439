"""Starting, attaching to, changing and ending agents, and marking their items."""

import os
from functools import partial
from pathlib import PurePath

from oko.core.durations import parse_duration
from oko.core.errors import Refusal
from oko.tui.context import Context
from oko.tui.model.editor import Editor
from oko.tui.model.fleet import get_agent_key, get_label, is_attachable, is_dismissible
from oko.tui.model.modals import Choice, Confirmation, Picker, Prompt
from oko.tui.model.state import Notice
from oko.tui.model.work import Location
lazy from oko.tui.actions.trust import offer_trust


class AgentActions:
    def __init__(self, context: Context) -> None:
        self._context, self._state = context, context.state

    def attach_or_resume(self, key: str, label: str) -> None:
        agent = self._state.fleet.agents.get(key)
        if agent and agent.get("quiet"):
            raise Refusal(self._state.fleet.describe_outage(agent["host"]))
        if agent and is_attachable(agent):
            self._context.terminal.attach_agent(agent["terminal"])
        elif agent and agent.get("tokens", {}) is None:  # a plain program has no session to resume
            self.confirm_restart()
        else:  # the service refuses a session that runs outside Oko
            self._state.modal = Confirmation(f"Resume {label}?", partial(self._resume_session, key, label))

    def select_machine(self, *, here: bool = False) -> None:
        """The selected row's machine is first. With no host there is no choice."""
        fleet, selected_location = self._state.fleet, self._context.get_repository()
        if not fleet.hosts:
            self._select_harness(selected_location, here=here)
            return
        local_path = (
            self._context.launch_settings["cwd"] if selected_location.host else selected_location.path
        )
        locations = {selected_location.host: selected_location}
        locations.setdefault(None, Location(None, local_path))
        for host in sorted(fleet.hosts):
            locations.setdefault(host, Location(host, _abbreviate_home(local_path)))
        choices = [
            Choice(
                host or "this machine",
                location.path if not host or fleet.is_host_connected(host) else fleet.describe_outage(host),
                partial(self._select_harness, location, here=here),
            )
            for host, location in locations.items()
        ]
        self._state.modal = Picker("Start on", choices)

    def interrupt_turn(self, pressed_at: float) -> None:
        agent = self._context.require_agent()
        if self._state.guard.is_delayed(pressed_at):
            raise Refusal("nothing was interrupted: the selection had just changed")

        async def call_service() -> None:
            reply = await self._context.feed.call("sessions.interrupt", id=get_agent_key(agent))
            self._state.notice = Notice(
                f"{get_label(agent)} {'was interrupted' if reply['interrupted'] else 'is idle'}."
            )

        self._context.run_in_background(call_service)

    def prompt_for_name(self) -> None:
        agent = self._context.require_agent()

        def rename_agent(name: str) -> None:
            notice = f"Renamed {get_label(agent)} to {name}."
            self._context.call_in_background(notice, "sessions.rename", id=get_agent_key(agent), name=name)

        self._state.modal = Prompt(f"Rename {get_label(agent)} to", rename_agent)

    def confirm_restart(self) -> None:
        self._confirm_call("Restart", "Restarted", "sessions.restart", **self._get_process_settings())

    def confirm_end(self) -> None:
        self._confirm_call("End", "Ended", "sessions.end")

    def prompt_for_snooze(self) -> None:
        agent = self._context.require_agent()

        def snooze_signs(duration: str) -> None:
            try:
                seconds = parse_duration(duration)
            except ValueError as error:
                raise Refusal(f"a snooze {error}") from error
            notice = f"Snoozed {get_label(agent)} for {duration}."
            self._context.call_in_background(
                notice, "sessions.snooze", id=get_agent_key(agent), seconds=seconds
            )

        self._state.modal = Prompt(f"Snooze {get_label(agent)} for", snooze_signs, Editor("30m"))

    def mark_read(self) -> None:
        if (item := self._state.item) is None or not is_dismissible(item):
            raise Refusal("only a finished, died or undelivered item leaves the inbox when it is read")
        self._context.run_in_background(lambda: self._context.feed.call("inbox.read", ids=[item["id"]]))

    def mark_unread(self) -> None:
        key, items = self._state.agent_key, self._state.fleet.sorted_items
        if not (ids := [item["id"] for item in items if item["read"] and get_agent_key(item) == key]):
            raise Refusal("the selected agent has no read item")
        self._context.run_in_background(lambda: self._context.feed.call("inbox.unread", ids=ids))

    def _confirm_call(self, verb: str, past_tense_verb: str, method: str, **params: object) -> None:
        agent = self._context.require_agent()
        label, key = get_label(agent), get_agent_key(agent)
        call = partial(
            self._context.call_in_background, f"{past_tense_verb} {label}.", method, id=key, **params
        )
        self._state.modal = Confirmation(f"{verb} {label}, which is in {agent['cwd']}?", call)

    def _select_harness(self, location: Location, *, here: bool) -> None:
        """The picker opens at once, so that the keys which follow cannot run actions."""
        picker = self._state.modal = Picker("Start", [], empty_text="Loading…")

        async def load_harnesses() -> None:
            params = {"host": location.host} if location.host else {}
            try:
                reply = await self._context.feed.call("sessions.harnesses", **params)
            except Refusal:
                picker.empty_text = "The agent CLIs could not be listed."
                raise
            names = sorted(reply["harnesses"], key=lambda name: name != reply["default"])
            picker.choices = [
                Choice(name, "", partial(self._prompt_for_task, name, location, here=here)) for name in names
            ]
            picker.empty_text = "No installed agent CLI matches."

        self._context.run_in_background(load_harnesses)

    def _prompt_for_task(self, harness: str, location: Location, *, here: bool) -> None:
        state, settings, target = self._state, self._context.launch_settings, location.build_params()

        async def start_agent(text: str) -> None:
            params = settings | target | ({"text": text} if text.strip() else {"wait": False})
            try:
                if text.strip() and not here:
                    await offer_trust(self._context, target, "setup")
                state.notice = Notice(f"Starting {harness}…")
                self._context.terminal.request_draw()
                reply = await self._context.feed.call("work.start", harnesses=[harness], here=here, **params)
                if failures := reply["failed"]:
                    raise Refusal(f"{failures[0]['name'] or harness}: {failures[0]['cause']}")
            except Refusal:
                state.store_draft((), text)
                raise
            for agent in reply["agents"]:
                branch = f" on the branch {agent['branch']}" if agent["branch"] else ""
                state.notice = Notice(f"Started {agent['name']}{branch}.")

        worktree_hint = "" if here else "; a task gets a worktree"
        state.notice = Notice(f"{harness} will work in {location.format_text()}{worktree_hint}")
        state.modal = Prompt(
            "Task, if any",
            lambda text: self._context.run_in_background(partial(start_agent, text)),
            Editor(state.drafts.pop((), ""), state.history),
            partial(state.store_draft, ()),
        )

    def _resume_session(self, key: str, label: str) -> None:
        settings = self._get_process_settings()
        self._state.notice = Notice(f"Resuming {label}…")
        self._context.call_in_background(f"Resumed {label}.", "sessions.resume", id=key, **settings)

    def _get_process_settings(self) -> dict[str, object]:
        return {name: value for name, value in self._context.launch_settings.items() if name != "cwd"}


def _abbreviate_home(directory: str) -> str:
    """A host resolves `~` as its own home directory."""
    path, home = PurePath(directory), os.path.expanduser("~")
    return str("~" / path.relative_to(home)) if path.is_relative_to(home) else directory
