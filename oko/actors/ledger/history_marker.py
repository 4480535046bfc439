"""Records where each session's history ends, when it gets a role or a model is set.

Background classification starts there. A timestamp alone cannot tell, since the clock may be set back.
"""

import time
from collections.abc import Collection
from contextlib import suppress

import trio
from attrs import frozen

from oko.actors.registers.roles import RoleRegister
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog, Transcripts
from oko.core.errors import Refusal
from oko.core.ledger.history import HistoryMark, build_history_mark, get_start_time
from oko.io.ledger.history_marks import load_history_marks, save_history_marks
from oko.io.model.settings import load_model_settings
from oko.io.system.home import Home
lazy from oko.io.transcripts.operator_messages import ReceivedMessageReader, extract_operator_messages


@frozen
class HistoryMarker:
    _home: Home
    _fleet: FleetState
    _transcripts: Transcripts
    _role_register: Ref[RoleRegister]

    async def mark_sessions(self, sessions: Collection[str] | None = None) -> None:
        """Marks `sessions`, or all that have a role. Best effort: with no mark, timestamps decide."""
        with suppress(Refusal):
            if not (settings := load_model_settings(self._home)):
                return
            roles = await self._role_register.ask(RoleRegister.load_roles)
            old_marks, new_marks = load_history_marks(self._home), {}
            for session in roles.keys() & (roles if sessions is None else sessions):
                start_time = get_start_time(settings, roles[session])
                if session not in old_marks or old_marks[session].start_time != start_time:
                    with suppress(Refusal):
                        new_marks[session] = await self._read_mark(session, start_time)
            if new_marks:
                history_marks = load_history_marks(self._home) | new_marks
                save_history_marks(
                    self._home, {key: history_marks[key] for key in history_marks.keys() & self._fleet.roles}
                )

    async def _read_mark(self, session: str, start_time: float) -> HistoryMark:
        if not self._transcripts.inventory.list_sources(session):
            await self._transcripts.catalog.ask(Catalog.find_sessions, session)
        sources = self._transcripts.inventory.list_sources(session)
        if not sources and self._fleet.get_terminal(session):  # it has not received its first message
            return HistoryMark(start_time)
        operator_messages = await trio.to_thread.run_sync(
            lambda: extract_operator_messages(
                self._home, ReceivedMessageReader(session).read_sources(sources)
            )
        )
        messages = operator_messages.messages + operator_messages.unverified_messages
        return build_history_mark(messages, start_time, time.time())
