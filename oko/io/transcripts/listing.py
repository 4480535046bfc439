"""Finds the files of one session, opening as few other files as possible."""

from collections.abc import Sequence

from oko.core.entries import ReadError, TranscriptSource
from oko.core.session_ids import match_session_prefix
from oko.harness import get_harness
from oko.io.transcripts.finder import find_transcripts, identify_source
from oko.io.transcripts.redundant_copies import find_redundant_copies
from oko.io.transcripts.roots import TranscriptRoot
from oko.io.transcripts.source_order import sort_oldest_first


class SessionFileFinder:
    def __init__(self, roots: Sequence[TranscriptRoot]) -> None:
        self.read_errors: list[ReadError] = []
        self._harnesses_by_path = find_transcripts(roots, self.read_errors)
        self._sources_by_path: dict[str, TranscriptSource] = {}

    def _list_paths_by_name(self, session: str) -> list[str]:
        return [
            path
            for path, harness_names in self._harnesses_by_path.items()
            if session in path
            and get_harness(harness_names[0]).transcripts.get_owner_from_path(path).session == session
        ]

    def _get_source(self, path: str) -> TranscriptSource:
        if path not in self._sources_by_path:
            self._sources_by_path[path] = identify_source(path, self._harnesses_by_path[path])[0]
        return self._sources_by_path[path]

    def has_session(self, session: str) -> bool:
        return bool(self._list_paths_by_name(session))

    def find_sessions(self, prefix: str) -> list[str]:
        if self.has_session(prefix):
            return [prefix]
        sessions = {self._get_source(path).session for path in self._harnesses_by_path}
        return match_session_prefix(prefix, sessions)

    def list_sources(self, session: str) -> list[TranscriptSource]:
        """Returns the files of `session` and of its sub-agents, oldest first."""
        paths = self._list_paths_by_name(session) or [
            path for path in self._harnesses_by_path if self._get_source(path).session == session
        ]
        sources = {self._get_source(path) for path in paths}
        for main_source in list(sources):
            transcripts = get_harness(main_source.harness).transcripts
            sources.update(
                self._get_source(path)
                for path, harness_names in self._harnesses_by_path.items()
                if main_source.harness in harness_names
                and not (main_source.agent or transcripts.is_path_conclusive(path))
                and transcripts.may_belong_to(path, main_source.path)
                and self._get_source(path).session == main_source.session
            )
        redundant_copies = find_redundant_copies(sources)
        self.read_errors += filter(None, redundant_copies.values())
        return sort_oldest_first(sources - redundant_copies.keys())
