"""The actors that read transcripts: the catalog, a tailer for each active session, and the indexer."""

from collections.abc import Callable, Collection, Mapping

from oko.actors.runtime import Supervisor
from oko.actors.transcripts.catalog import Catalog
from oko.actors.transcripts.indexer import Indexer
from oko.actors.transcripts.state import AppendedEntries, TranscriptState
from oko.actors.transcripts.tailer import TailerGroup
from oko.core.os_text import OsText
from oko.core.transcripts.activity import Activity
from oko.io.storage.config import Config
from oko.io.system.home import Home

__all__ = ["AppendedEntries", "Catalog", "Indexer", "Transcripts"]


class Transcripts:
    """Without `watch`, transcripts are read only on request, and no change is detected.

    `has_viewers` returns whether a viewer is attached to a terminal. `get_required_sessions` returns the
    sessions that must stay in `activity` regardless of age.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        home: Home,
        config: Config,
        env: Mapping[str, str],
        *,
        watch: bool,
        has_viewers: Callable[[], bool],
        get_required_sessions: Callable[[], Collection[str]],
    ) -> None:
        self._state = state = TranscriptState(home, config, env, watch)
        self._tailers = TailerGroup(supervisor, state)
        self.activity = state.activity
        self.append_topic = state.append_topic
        self.catalog = supervisor.spawn("catalog", Catalog, state, self._tailers, get_required_sessions)
        self.indexer = supervisor.spawn("indexer", Indexer, state, self.catalog, has_viewers)
        self.inventory = state.inventory
        self.declared_roots = state.declared_roots

    def request_read(self, session: str) -> None:
        """Requests a read of the session's transcript, without waiting for the file event."""
        if path := self._state.get_main_path(session):
            self._tailers.handle_file_change(path)

    async def add_roots_from_env(self, env: Mapping[OsText, OsText]) -> None:
        if env:
            await self.catalog.ask(Catalog.add_roots_from_env, {str(name): env[name] for name in env})

    async def load_activity(self, session: str) -> Activity | None:
        """Loads the activity regardless of age. Returns None if `session` has no transcript."""
        if session not in self.activity:
            await self.catalog.ask(Catalog.load_sessions, [session])
        return self.activity.get(session)
