"""The state that the transcript actors share. It persists across their restarts."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from functools import partial

import trio
from attrs import frozen

from oko.actors.runtime import DirtyKeySet, ObservableMap, Topic
from oko.core.entries import Entry
from oko.core.transcripts.activity import Activity
from oko.core.transcripts.search import IndexProgress
from oko.io.index.store import IndexStore
from oko.io.index.summaries import load_checkpoints
from oko.io.index.workers import WorkerPool
from oko.io.registers.queries import read_unprefixed_texts
from oko.io.storage.config import Config
from oko.io.system.home import Home
from oko.io.transcripts.declared_roots import DeclaredRoots
from oko.io.transcripts.inventory import TranscriptInventory
from oko.io.transcripts.roots import list_known_roots

LIVE_SECONDS = 24 * 3600


@frozen
class AppendedEntries:
    """Newly written entries of a tailed session."""

    session: str
    entries: Sequence[Entry]


# A command that runs the actors in its own process sets this, to draw a progress bar.
progress_callback: ContextVar[Callable[[IndexProgress], None]] = ContextVar(
    "progress_callback", default=lambda _: None
)


@frozen
class FollowedSession:
    harness: str
    transcript: str | None


class BatchLoader[K, V]:
    """Loads the keys that are requested together with one call of `load_batch`, in a thread."""

    def __init__(self, load_batch: Callable[[Collection[K]], Mapping[K, V]]) -> None:
        self._load_batch = load_batch
        self._next_batch: dict[K, V | None] = {}
        self._lock = trio.Lock()

    async def load_value(self, key: K) -> V | None:
        batch = self._next_batch
        batch[key] = None
        async with self._lock:
            if batch is self._next_batch:
                self._next_batch = {}
                batch.update(await trio.to_thread.run_sync(self._load_batch, batch))
        return batch[key]


class TranscriptState:
    def __init__(self, home: Home, config: Config, env: Mapping[str, str], watch: bool) -> None:
        self.home = home
        self.is_watching = watch
        self.store = IndexStore(home)
        self.workers = WorkerPool()
        self.checkpoints = BatchLoader(partial(load_checkpoints, self.store))
        self.unprefixed_texts = BatchLoader(partial(read_unprefixed_texts, home))
        # Written by the catalog, directly or through `TailerGroup.handle_file_change`.
        self.inventory = TranscriptInventory(list_known_roots(home, config, env))
        self.declared_roots = DeclaredRoots(home, config)
        self.initial_read_event = trio.Event()
        self.followed_sessions: dict[str, FollowedSession] = {}
        self.pinned_until: dict[str, float] = {}  # by session: kept in `activity` until this trio time
        self.changed_paths = DirtyKeySet()  # drained by the indexer
        self.edited_paths: set[str] = set()  # removed by the tailer, which then verifies the checksum
        # By path: bytes written before any subscriber could see them. The tailer advances it.
        self.history_bytes: dict[str, int] = {}
        # Written by each session's tailer.
        self.activity: ObservableMap[Activity] = ObservableMap()
        self.append_topic: Topic[AppendedEntries] = Topic()

    def get_main_path(self, session: str, last_record_times: Mapping[str, float] = {}) -> str | None:
        """Returns the session's current file: the one that its CLI reported, or else the last written.

        `last_record_times`, by path, override modification times, which a copy or compression changes.
        """
        inventory = self.inventory
        followed_session = self.followed_sessions.get(session)
        reported_path = followed_session.transcript if followed_session else None
        if reported_path in inventory.sources:
            return reported_path
        main_paths = (source.path for source in inventory.list_sources(session))
        return max(
            main_paths,
            key=lambda path: (last_record_times.get(path, 0.0), inventory.signatures[path].modified_ns),
            default=reported_path,
        )
