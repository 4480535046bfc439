"""Caches what a listing shows of the sessions that are too old for the shared activity map."""

import time

from attrs import evolve

from oko.actors.transcripts.session_reader import SessionReader
from oko.actors.transcripts.state import LIVE_SECONDS, TranscriptState
from oko.core.transcripts.activity import Activity
from oko.io.transcripts.stores.base import FileSignature


class InactiveSessionCache:
    def __init__(self, state: TranscriptState) -> None:
        self._state = state
        self._cache: dict[str, tuple[frozenset[FileSignature], Activity | None]] = {}

    def needs_read(self, session: str) -> bool:
        signatures, activity = self._cache.get(session, (None, None))
        is_unreadable = bool(activity and activity.unreadable)
        return is_unreadable or signatures != self._state.inventory.get_signatures(session)

    async def read_session(self, session: str) -> None:
        inventory = self._state.inventory
        signatures, reader = inventory.get_signatures(session), SessionReader(session, self._state)
        await reader.read_new_entries(list(inventory.sessions.get(session, ())), lambda _: None)
        activity = reader.build_activity()
        self._cache[session] = signatures, activity and evolve(activity, received=(), longest_calls={})

    def remove_deleted_sessions(self) -> None:
        for session in self._cache.keys() - self._state.inventory.sessions.keys():
            del self._cache[session]

    def get_activity(self, session: str) -> Activity | None:
        signatures, activity = self._cache.get(session, (frozenset(), None))
        if activity is None:
            return None
        is_live = any(signature.modified_at >= time.time() - LIVE_SECONDS for signature in signatures)
        title = self._state.inventory.titles.get(session, activity.title)
        has_exited = activity.exited or not is_live
        if (title, has_exited) != (activity.title, activity.exited):
            self._cache[session] = signatures, (activity := evolve(activity, title=title, exited=has_exited))
        return activity
