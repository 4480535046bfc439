"""Tracks the transcript files, with the session and modification time of each."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from oko.core.entries import PartialReadError, ReadError, TranscriptSource
from oko.harness import get_harness
from oko.io.transcripts.finder import identify_source, read_records, walk_transcripts
from oko.io.transcripts.reader import describe_os_error
from oko.io.transcripts.redundant_copies import find_redundant_copies
from oko.io.transcripts.roots import TranscriptRoot
from oko.io.transcripts.stores import get_store
from oko.io.transcripts.stores.base import FileSignature, TranscriptChanges, UnavailableStoreError


class TranscriptInventory:
    def __init__(self, roots: Sequence[TranscriptRoot]) -> None:
        self.roots: list[TranscriptRoot] = []
        self.sources: dict[str, TranscriptSource] = {}
        self.signatures: dict[str, FileSignature] = {}
        self.sessions: dict[str, set[str]] = {}  # the paths of each
        self.titles: dict[str, str] = {}
        self.titles_files: dict[str, str] = {}  # the harness of each
        self.read_errors: dict[str, ReadError] = {}
        # Unlike those above, these three include redundant copies.
        self._all_sources: dict[str, TranscriptSource] = {}
        self._all_signatures: dict[str, FileSignature] = {}
        self._paths_by_owner: dict[tuple[str, str | None], set[str]] = {}
        self._provisional_paths: set[str] = set()
        self._positions: dict[str, object] = {}  # by database: up to which its changes were refreshed
        self._root_paths_by_real_path: dict[str, str] = {}
        for root in roots:
            self.add_root(root)

    def add_root(self, root: TranscriptRoot) -> TranscriptRoot | None:
        """Returns None if `root` is already covered. A symlink to a known root takes that root's path."""
        path = self._root_paths_by_real_path.setdefault(os.path.realpath(root.path), root.path)
        root = root._replace(path=path)
        if any(
            other_root.harness == root.harness and other_root.contains_path(path) for other_root in self.roots
        ):
            return None
        self.roots.append(root)
        if titles_file := get_harness(root.harness).transcripts.get_titles_path(root.path):
            self.titles_files[titles_file] = root.harness
        return root

    def find_path_under_roots(self, path: str) -> str | None:
        """Returns the path of that file under a root, or None if it is under none."""
        if any(root.contains_path(path) for root in self.roots):
            return path
        real_path = os.path.realpath(path)
        for real_root, root_path in self._root_paths_by_real_path.items():
            if real_path.startswith(f"{real_root}/"):
                return root_path + real_path.removeprefix(real_root)
        return None

    def is_database(self, root_path: str) -> bool:
        formats = (get_harness(root.harness).transcripts for root in self.roots if root.path == root_path)
        has_layout = any(transcripts.is_database(root_path) for transcripts in formats)
        return has_layout and not os.path.isdir(root_path)

    def walk_paths(self, root_path: str) -> Iterator[str]:
        """Yields the transcripts at or under `root_path` that may have changed, then the missing ones.

        The caller must refresh each one, since a database's next walk yields only its later changes.
        """
        positions = self._positions  # a refresh that fails meanwhile replaces it
        changes = self._list_changes(root_path)
        if changes.signatures is None:
            positions.pop(root_path, None)
            yield from self._walk_all_paths(root_path)
        else:
            yield from (
                path
                for path, signature in changes.signatures.items()
                if signature != self._all_signatures.get(path)
            )
        if changes.position and root_path not in self.list_failed_paths():
            positions[root_path] = changes.position

    def _list_changes(self, path: str) -> TranscriptChanges:
        if (harness_names := self._list_harnesses(path)) and os.path.isfile(path):
            with suppress(OSError):  # the whole listing reports the error
                return get_store(harness_names[0], path).list_changes(path, self._positions.get(path))
        return TranscriptChanges()

    def _walk_all_paths(self, root_path: str) -> Iterator[str]:
        subtree = TranscriptRoot("", root_path)
        read_errors: list[ReadError] = []
        tracked_paths = {path for path in self._all_sources if subtree.contains_path(path)}
        self.read_errors = {
            path: error for path, error in self.read_errors.items() if not subtree.contains_path(path)
        }
        for path, signature in walk_transcripts(root_path, self.roots, read_errors):
            tracked_paths.discard(path)
            if signature is None or signature != self._all_signatures.get(path):
                yield path
        # Each transcript of a database that cannot be listed would cost another failed attempt.
        failed_files = tuple(
            f"{error.source}/"
            for error in read_errors
            if not isinstance(error, PartialReadError) and os.path.isfile(error.source)
        )
        yield from (path for path in tracked_paths if not path.startswith(failed_files))
        self.read_errors.update((read_error.source, read_error) for read_error in read_errors)

    def list_failed_paths(self) -> list[str]:
        """Returns the paths for which another scan may succeed."""
        return [path for path, error in self.read_errors.items() if not isinstance(error, PartialReadError)]

    def refresh_path(self, path: str) -> tuple[TranscriptSource, ...]:
        """Reads one signature. Returns its source, and every source that this call added or removed."""
        previous_source = self._all_sources.get(path)
        harness_names = [previous_source.harness] if previous_source else self._list_harnesses(path)
        if not harness_names:
            return ()
        try:
            signature = get_store(harness_names[0], path).read_signature(path)
            self.read_errors.pop(path, None)
        except UnavailableStoreError:  # its reader, or the next listing of its database, reports the error
            self._positions = {}
            return (self.sources[path],) if path in self.sources else ()
        except OSError as error:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                self.read_errors[path] = ReadError(path, describe_os_error(error))
            self._provisional_paths.discard(path)
            return self._untrack_source(previous_source) if previous_source else ()
        source = previous_source or self._identify_source(path, harness_names)
        if previous_source and path in self._provisional_paths:
            source = self._identify_source(path, self._list_harnesses(path))
        changed_sources = (
            self._untrack_source(previous_source) if previous_source and previous_source != source else ()
        )
        self._all_sources[path], self._all_signatures[path] = source, signature
        self._paths_by_owner.setdefault((source.session, source.agent), set()).add(path)
        changed_sources += self._select_copies(source)
        if path not in self.sources:
            return changed_sources
        self.signatures[path] = signature
        with suppress(OSError):  # the title is then derived from the first message
            if title := get_harness(source.harness).transcripts.read_title(path):
                self.titles[source.session] = title
        return changed_sources if source in changed_sources else (source, *changed_sources)

    def _list_harnesses(self, path: str) -> list[str]:
        """Returns the harnesses of which `path` may be a transcript."""
        names = (root.harness for root in self.roots if root.contains_path(path) and root.is_transcript(path))
        return [] if path in self.titles_files else list(dict.fromkeys(names))

    def _identify_source(self, path: str, harness_names: Sequence[str]) -> TranscriptSource:
        source, is_conclusive = identify_source(path, harness_names)
        if is_conclusive:
            self._provisional_paths.discard(path)
        else:
            self._provisional_paths.add(path)
        return source

    def _untrack_source(self, source: TranscriptSource) -> tuple[TranscriptSource, ...]:
        owner = source.session, source.agent
        del self._all_sources[source.path], self._all_signatures[source.path]
        self._paths_by_owner[owner].discard(source.path)
        if not self._paths_by_owner[owner]:
            del self._paths_by_owner[owner]
        if source.path not in self.sources:
            return self._select_copies(source)
        self._remove_source(source)
        return source, *self._select_copies(source)

    def _select_copies(self, member: TranscriptSource) -> tuple[TranscriptSource, ...]:
        """Updates which files of `member`'s owner are read. Returns the sources added or removed."""
        paths = self._paths_by_owner.get((member.session, member.agent), ())
        sources = [self._all_sources[path] for path in paths]
        redundant_copies = find_redundant_copies(sources) if len(sources) > 1 else {}
        changed_sources = [
            source for source in sources if (source in redundant_copies) == (source.path in self.sources)
        ]
        for source in changed_sources:
            if source in redundant_copies:
                self._remove_source(source)
            else:
                self.sources[source.path] = source
                self.signatures[source.path] = self._all_signatures[source.path]
                self.sessions.setdefault(source.session, set()).add(source.path)
        for source in sources:
            if read_error := redundant_copies.get(source):
                self.read_errors[source.path] = read_error
            else:
                self.read_errors.pop(source.path, None)
        return tuple(changed_sources)

    def _remove_source(self, source: TranscriptSource) -> None:
        del self.sources[source.path], self.signatures[source.path]
        self.sessions[source.session].discard(source.path)
        if not self.sessions[source.session]:
            del self.sessions[source.session]

    def refresh_titles(self, path: str) -> list[str]:
        """Returns the sessions whose title changed."""
        titles = get_harness(self.titles_files[path]).transcripts.parse_titles(read_records(path))
        changed_sessions = [session for session, title in titles.items() if self.titles.get(session) != title]
        self.titles.update(titles)
        return changed_sessions

    def list_sources(self, session: str, agent: str | None = None) -> list[TranscriptSource]:
        """Returns the files of `session` itself, or of its sub-agent `agent`."""
        sources = (self.sources[path] for path in self.sessions.get(session, ()))
        return [source for source in sources if source.agent == agent]

    def get_signatures(self, session: str) -> frozenset[FileSignature]:
        return frozenset(self.signatures[path] for path in self.sessions.get(session, ()))

    def get_total_bytes(self, session: str) -> int:
        return sum(signature.size for signature in self.get_signatures(session))

    def list_sessions_modified_since(self, since_time: float) -> list[str]:
        """Returns the sessions modified at or after `since_time`, most recent first."""
        recent_files = [
            (signature.modified_at, path)
            for path, signature in self.signatures.items()
            if signature.modified_at >= since_time
        ]
        return list(
            dict.fromkeys(self.sources[path].session for _, path in sorted(recent_files, reverse=True))
        )
