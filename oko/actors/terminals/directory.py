"""Finds the actor of an agent's terminal, or the reason why it has none."""

from __future__ import annotations  # attrs would evaluate them, and so run the lazy imports

from collections.abc import Mapping

import trio
from attrs import frozen

from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.actors.transcripts import Transcripts
from oko.core.errors import Refusal
from oko.core.shell import quote_identifier
from oko.core.terminals import describe_exit
from oko.io.system.external_processes import ExternalProcess, find_external_processes
lazy from oko.actors.terminals.terminal import Terminal


@frozen(kw_only=True)
class TerminalDirectory:
    actors: Mapping[str, Ref[Terminal]]  # by terminal id; only the broker changes it
    _fleet: FleetState
    _transcripts: Transcripts

    def find_actor(self, target: ResolvedTarget) -> Ref[Terminal] | None:
        """Returns None unless the target's terminal is running now."""
        status = self._fleet.get_current_status(target)
        return self.actors.get(status.launch.id) if status and status.is_running else None

    def get_actor(self, target: ResolvedTarget) -> Ref[Terminal]:
        if actor := self.find_actor(target):
            return actor
        label = self._fleet.get_label(target.key)
        resume_hint = f"; {_format_resume_hint(label)}" if target.session else ""
        if target.is_plain_program:
            resume_hint = f"; `oko restart {quote_identifier(label)}` runs its command again"
        if status := self._fleet.get_current_status(target):
            raise Refusal(f"its agent has ended: {describe_exit(status.launch)}{resume_hint}")
        raise Refusal(f"session {label} is not running in Oko{resume_hint}")

    async def get_actor_to_write(self, target: ResolvedTarget) -> Ref[Terminal]:
        """As `get_actor`, but the refusal also names an external process that uses the session."""
        try:
            return self.get_actor(target)
        except Refusal:
            if processes := await self.find_external_processes(target.key):
                raise Refusal(
                    f"it runs outside Oko: {processes[0]} it; once that has ended, or with "
                    f"--take-over, {_format_resume_hint(target.key)}"
                ) from None
            raise

    async def find_external_processes(self, session: str) -> list[ExternalProcess]:
        if (activity := await self._transcripts.load_activity(session)) is None:
            return []
        broker_pids = {terminal.launch.pid for terminal in self._fleet.list_running_terminals()}
        return await trio.to_thread.run_sync(find_external_processes, activity, broker_pids)


def _format_resume_hint(label: str) -> str:
    return f"`oko sessions resume {quote_identifier(label)}` continues it in Oko"
