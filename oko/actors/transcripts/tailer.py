"""A tailer publishes one session's activity. It exists while the session is active or followed."""

from collections import Counter

import trio
from attrs import evolve

from oko.actors.runtime import Actor, ActorGroup, Ref, Supervisor
from oko.actors.transcripts.session_reader import SessionReader
from oko.actors.transcripts.state import AppendedEntries, TranscriptState
from oko.core.entries import Entry

READ_TIMEOUT_SECONDS = 1800.0


class Tailer(Actor):
    mailbox_size = 64
    ask_timeout_seconds = READ_TIMEOUT_SECONDS

    def __init__(self, session: str, state: TranscriptState, tailers: TailerGroup) -> None:
        self._session = session
        self._state = state
        self._tailers = tailers

    async def start(self, nursery: trio.Nursery) -> None:
        await self.read_changes()

    async def read_changes(self) -> None:
        session, state, tailers = self._session, self._state, self._tailers
        paths = tailers.pending_paths.pop(session, None)
        # The reader is removed from the map while it changes, so a crash leaves no partial state.
        reader = tailers.readers.pop(session, None)
        if not reader:
            reader, paths = SessionReader(session, state), set(state.inventory.sessions.get(session, ()))
        if paths is not None:
            await reader.read_new_entries(paths, self._publish_entries)
            self._publish_activity(reader)
        tailers.readers[session] = reader

    def _publish_entries(self, entries: list[Entry]) -> None:
        self._state.append_topic.publish_event(AppendedEntries(self._session, entries))

    def _publish_activity(self, reader: SessionReader) -> None:
        session, activities = self._session, self._state.activity
        if activity := reader.build_activity():
            activities.set_value(session, activity)
        elif session in self._state.followed_sessions and session in activities:
            activities.set_value(session, evolve(activities[session], unreadable="the file no longer exists"))
        else:
            activities.remove_key(session)


class TailerGroup:
    """Starts and stops the tailers. Their readers are stored here, so that a new tailer can resume."""

    def __init__(self, supervisor: Supervisor, state: TranscriptState) -> None:
        self.readers: dict[str, SessionReader] = {}
        self.pending_paths: dict[str, set[str]] = {}  # by session: the paths that its tailer has yet to read
        self._state = state
        self._actor_group: ActorGroup[Tailer] = ActorGroup(supervisor, "tailer")
        self._active_sessions: set[str] = set()  # written to since the last `stop_idle_tailers`
        self._waiter_counts: Counter[str] = Counter()

    def handle_file_change(self, path: str) -> None:
        for source in self._state.inventory.refresh_path(path):
            self._state.changed_paths.add_key(source.path)
            self.schedule_read(source.session, source.path)

    def schedule_read(self, session: str, *paths: str) -> None:
        self._active_sessions.add(session)
        if session not in self.pending_paths:  # otherwise a read is already queued
            self.pending_paths[session] = set()
            self._ensure_tailer(session).tell(Tailer.read_changes)
        self.pending_paths[session].update(paths)

    async def read_session(self, session: str) -> None:
        """Returns once the published activity covers all of the session's files."""
        self.pending_paths.setdefault(session, set()).update(self._state.inventory.sessions.get(session, ()))
        tailer = self._ensure_tailer(session)
        tailer.tell(Tailer.read_changes)  # an ask is skipped if its caller is cancelled
        self._waiter_counts[session] += 1
        try:
            await tailer.ask(Tailer.read_changes)
        finally:
            self._waiter_counts[session] -= 1
            if not self._waiter_counts[session]:
                del self._waiter_counts[session]
            self._stop_if_idle(session)

    def _ensure_tailer(self, session: str) -> Ref[Tailer]:
        return self._actor_group.ensure_actor(session, Tailer, self._state, self)

    def stop_idle_tailers(self) -> None:
        for session in list(self._actor_group.refs):
            self._stop_if_idle(session)
        self._active_sessions.clear()

    def _stop_if_idle(self, session: str) -> None:
        is_needed = (
            session in self._active_sessions
            or session in self._state.followed_sessions
            or session in self._waiter_counts
        )
        if not is_needed and session in self.readers and session not in self.pending_paths:
            self._actor_group.stop_actor(session)

    def evict_session(self, session: str) -> None:
        """Removes the session's reader and published activity, unless it has a tailer."""
        if session not in self._actor_group.refs:
            self.readers.pop(session, None)
            self._state.activity.remove_key(session)
