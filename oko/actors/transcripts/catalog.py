"""The catalog tracks every transcript on the machine, and ensures that the live ones are read."""

import logging
import os
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

import trio

from oko.actors.runtime import Actor, detached
from oko.actors.runtime.synchronization import run_concurrently
from oko.actors.transcripts.inactive_sessions import InactiveSessionCache
from oko.actors.transcripts.state import LIVE_SECONDS, FollowedSession, TranscriptState, progress_callback
from oko.actors.transcripts.tailer import READ_TIMEOUT_SECONDS, TailerGroup
from oko.core.entries import ReadError
from oko.core.errors import Refusal
from oko.core.session_ids import match_session_prefix
from oko.core.transcripts.activity import Activity, list_unreadable_transcripts
from oko.core.transcripts.search import IndexProgress
from oko.harness import get_harness, load_harnesses
from oko.io.transcripts.finder import get_transcript_suffixes
from oko.io.transcripts.full_history import read_full_history
from oko.io.transcripts.roots import TranscriptRoot, save_roots
from oko.io.transcripts.watcher import FallbackWatcher

_EVICTION_INTERVAL_SECONDS = 300
_RETRY_DELAY_SECONDS = 2
_MAX_CONCURRENT_READS = 64
_PATHS_PER_CHECKPOINT = 32
_PROGRESS_DELAY_SECONDS = 0.5

log = logging.getLogger(__name__)


class Catalog(Actor):
    mailbox_size = 1024
    ask_timeout_seconds = READ_TIMEOUT_SECONDS

    def __init__(
        self,
        state: TranscriptState,
        tailers: TailerGroup,
        get_required_sessions: Callable[[], Collection[str]],
    ) -> None:
        self._get_required_sessions = get_required_sessions
        self._state = state
        self._inventory = state.inventory
        self._tailers = tailers
        self._inactive_sessions = InactiveSessionCache(state)
        self._file_watcher: FallbackWatcher | None = None
        self._listed_roots: set[str] = set()
        self._listing_lock = trio.Lock()

    async def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._state.workers.stop_idle_workers)
        if not self._state.is_watching:
            return
        self._file_watcher = FallbackWatcher()
        nursery.start_soon(self._handle_file_changes, self._file_watcher)
        nursery.start_soon(self._retry_failed_reads)
        nursery.start_soon(self.wait_for_initial_read)
        nursery.start_soon(self._evict_periodically)

    def close(self) -> None:
        if self._file_watcher:
            self._file_watcher.close()

    @detached
    async def follow_session(
        self, harness: str, session: str, env: Mapping[str, str], transcript: str | None
    ) -> None:
        """Follows a broker terminal's session. Returns once its activity, if any, is published."""
        inventory = self._inventory
        roots = [TranscriptRoot(harness, path) for path in get_harness(harness).transcripts.list_roots(env)]
        added_roots = [inventory.add_root(root) for root in roots if root not in inventory.roots]
        if transcript and not inventory.find_path_under_roots(transcript):
            added_roots.append(inventory.add_root(TranscriptRoot(harness, os.path.abspath(transcript))))
        if any(added_roots):
            try:
                save_roots(self._state.home, filter(None, added_roots))
            except OSError as error:
                log.warning("the root of session %s was not recorded: %s", session, error)
        transcript = transcript and inventory.find_path_under_roots(os.path.abspath(transcript))
        self._state.followed_sessions[session] = FollowedSession(harness, transcript)
        await self.scan_roots()
        if transcript:
            inventory.refresh_path(transcript)
        elif session not in inventory.sessions:
            await self._rescan_paths(root.path for root in inventory.roots if root.harness == harness)
        if self._file_watcher:
            for path in inventory.sessions.get(session, ()):
                self._file_watcher.watch_appends(path)
        await self._tailers.read_session(session)

    def unfollow_session(self, session: str) -> None:
        self._state.followed_sessions.pop(session, None)

    @detached
    async def load_sessions(self, sessions: Sequence[str]) -> None:
        """Publishes the activity of those `sessions` that have a transcript, for at least five minutes."""
        await self.scan_roots()
        self._state.pinned_until |= dict.fromkeys(sessions, trio.current_time() + _EVICTION_INTERVAL_SECONDS)
        await self._read_stale_sessions(sessions)

    @detached
    async def find_sessions(self, prefix: str) -> list[str]:
        """Returns the sessions whose id starts with `prefix`, ignoring case. An exact id has priority."""
        was_listed = bool(self._listed_roots)
        await self.scan_roots()
        if was_listed and prefix not in self._inventory.sessions:
            await self._rescan_paths(root.path for root in self._inventory.roots)
        return match_session_prefix(prefix, self._inventory.sessions)

    @detached
    async def wait_for_initial_read(self) -> None:
        """Returns once the live sessions' activity is published."""
        if self._state.initial_read_event.is_set() and self._listed_roots and self._file_watcher:
            return
        await self.scan_roots()
        await self._read_stale_sessions(self._list_live_sessions())
        self._state.initial_read_event.set()

    @detached
    async def list_written_since(self, timestamp: float) -> list[Activity]:
        """Returns the activities, last written first. Inactive sessions are read but not published."""
        await self.scan_roots()
        await self.wait_for_initial_read()
        return await self._load_activities(self._inventory.list_sessions_modified_since(timestamp))

    @detached
    async def load_titles(self, sessions: Sequence[str]) -> dict[str, str | None]:
        """Omits a session with no transcript. Inactive sessions are read but not published."""
        known_sessions = [session for session in sessions if session in self._inventory.sessions]
        return {activity.session: activity.title for activity in await self._load_activities(known_sessions)}

    async def _load_activities(self, sessions: Sequence[str]) -> list[Activity]:
        activities, cache = self._state.activity, self._inactive_sessions
        uncached_sessions = [
            session for session in sessions if session not in activities and cache.needs_read(session)
        ]
        await self._read_sessions(cache.read_session, uncached_sessions)
        results = (activities.get(session) or cache.get_activity(session) for session in sessions)
        return [activity for activity in results if activity]

    @detached
    async def load_full_history(self, activity: Activity) -> Activity:
        """Returns `activity` with all its commits and work intervals. Rereads the whole session."""
        inventory, session = self._inventory, activity.session
        sources = [inventory.sources[path] for path in inventory.sessions.get(session, ())]
        total_bytes = inventory.get_total_bytes(session)
        return await self._state.workers.run_job(partial(read_full_history, activity, sources), total_bytes)

    @detached
    async def add_roots_from_env(self, env: Mapping[str, str]) -> None:
        """Adds the roots that `env` specifies, for the lifetime of this process."""
        env = {**env, "HOME": self._state.home.user_home}
        for name, harness in load_harnesses().items():
            for path in harness.transcripts.list_roots(env):
                if TranscriptRoot(name, path) not in self._inventory.roots:
                    self._inventory.add_root(TranscriptRoot(name, path))
        await self.scan_roots()

    def report_edit(self, path: str) -> None:
        """The indexer found an edit that an append had hidden, so the file's tailer may have missed it."""
        source = self._inventory.sources.get(path)
        if source and self._state.is_watching and source.session in self._state.activity:
            self._state.edited_paths.add(path)
            self._tailers.schedule_read(source.session, path)

    def list_read_errors(self) -> list[ReadError]:
        """Returns the errors of the live transcripts and the roots that could not be read."""
        errors = list_unreadable_transcripts(self._state.activity.values())
        errors += (*reader.list_read_errors() for reader in self._tailers.readers.values())
        return list(dict.fromkeys(errors + self.list_scan_errors()))

    def has_listed_roots(self) -> bool:
        return bool(self._listed_roots)

    def list_scan_errors(self) -> list[ReadError]:
        """Returns the errors of the paths under which a transcript would be missed."""
        return list(self._inventory.read_errors.values())

    @detached
    async def scan_roots(self) -> None:
        """Returns once the inventory has every root's files."""
        inventory = self._inventory
        for declared_root in self._state.declared_roots.list_changed_roots():
            inventory.add_root(declared_root)
        if self._file_watcher and self._file_watcher.is_polling:
            await self._rescan_paths(self._listed_roots)
        if all(root.path in self._listed_roots for root in inventory.roots):
            return
        async with self._listing_lock:
            while new_roots := {root.path for root in inventory.roots} - self._listed_roots:
                for titles_file in list(inventory.titles_files):
                    self._watch_path(titles_file)
                    inventory.refresh_titles(titles_file)
                for root in new_roots:
                    self._watch_path(root)  # before the scan, so that no change is missed
                await self._rescan_paths(new_roots, is_history_read=True)
                self._listed_roots |= new_roots

    def _watch_path(self, path: str) -> None:
        if self._file_watcher:
            self._file_watcher.add_root(path, is_database=self._inventory.is_database(path))

    async def _rescan_paths(self, root_paths: Iterable[str], *, is_history_read: bool = False) -> None:
        inventory, state = self._inventory, self._state
        for root_path in list(root_paths):
            for path_count, path in enumerate(inventory.walk_paths(root_path), 1):
                old_signature = inventory.signatures.get(path)
                sources = inventory.refresh_path(path)
                new_signature = inventory.signatures.get(path)
                if new_signature != old_signature or any(source.path != path for source in sources):
                    state.changed_paths.add_key(path)
                    is_history = False
                    if new_signature and not old_signature:
                        is_history = is_history_read or new_signature.modified_at < time.time() - LIVE_SECONDS
                        if is_history:
                            state.history_bytes[path] = new_signature.size
                    for source in sources if state.is_watching else ():
                        if not is_history or source.session in self._tailers.readers:
                            self._tailers.schedule_read(source.session, source.path)
                if path_count % _PATHS_PER_CHECKPOINT == 0:
                    await trio.lowlevel.checkpoint()

    def _list_live_sessions(self) -> list[str]:
        return self._inventory.list_sessions_modified_since(time.time() - LIVE_SECONDS)

    async def _read_stale_sessions(self, sessions: Iterable[str]) -> None:
        known_sessions, current_sessions = (
            self._inventory.sessions,
            self._state.activity if self._file_watcher else (),
        )
        stale_sessions = [
            session for session in sessions if session in known_sessions and session not in current_sessions
        ]
        await self._read_sessions(self._tailers.read_session, stale_sessions)

    async def _handle_file_changes(self, watcher: FallbackWatcher) -> None:
        inventory = self._inventory
        while True:
            containers = []  # directories and databases
            for path in await watcher.wait_for_changes():
                if path in inventory.titles_files:
                    for session in inventory.refresh_titles(path):
                        if session in self._state.activity:
                            self._tailers.schedule_read(session)
                elif path.endswith(get_transcript_suffixes()) or path in inventory.sources:
                    self._tailers.handle_file_change(path)
                else:
                    containers.append(path)
            if containers:
                async with self._listing_lock:  # the initial scan separates history from new data
                    await self._rescan_paths(containers)

    async def _retry_failed_reads(self) -> None:
        """No file event signals the end of a file descriptor shortage."""
        while True:
            await trio.sleep(_RETRY_DELAY_SECONDS)
            await self._rescan_paths(self._inventory.list_failed_paths())
            failed_sessions = [
                session for session, reader in self._tailers.readers.items() if reader.read_errors
            ]
            await self._read_sessions(self._tailers.read_session, failed_sessions)

    async def _evict_periodically(self) -> None:
        while True:
            await trio.sleep(_EVICTION_INTERVAL_SECONDS)
            self.release_old_sessions()

    def release_old_sessions(self) -> None:
        state, now = self._state, trio.current_time()
        self._tailers.stop_idle_tailers()
        state.pinned_until = {
            session: deadline for session, deadline in state.pinned_until.items() if deadline > now
        }
        retained_sessions = {*self._list_live_sessions(), *state.pinned_until, *state.followed_sessions}
        retained_sessions.update(self._get_required_sessions())
        for session in self._tailers.readers.keys() - retained_sessions:
            self._tailers.evict_session(session)
        self._inactive_sessions.remove_deleted_sessions()
        for path in state.history_bytes.keys() - self._inventory.sources.keys():
            del state.history_bytes[path]

    async def _read_sessions(
        self, read_session: Callable[[str], Awaitable[None]], sessions: Sequence[str]
    ) -> None:
        """Reads in order, with bounded concurrency. One session's failure affects no other."""
        sizes = {session: self._inventory.get_total_bytes(session) for session in sessions}
        processed_bytes, total_bytes = 0, sum(sizes.values())
        progress_starts_at = trio.current_time() + _PROGRESS_DELAY_SECONDS

        async def read_and_report(session: str) -> None:
            nonlocal processed_bytes
            try:
                await read_session(session)
            except Refusal as refusal:
                log.warning("session %s was not read: %s", session, refusal)
            processed_bytes += sizes[session]
            if trio.current_time() > progress_starts_at:
                progress_callback.get()(IndexProgress(processed_bytes, total_bytes))

        await run_concurrently(read_and_report, sessions, min(len(sessions), _MAX_CONCURRENT_READS))
