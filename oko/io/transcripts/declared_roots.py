"""The transcript roots of the harnesses that `config.toml` declares. They follow each change of that file."""

import os

from oko.io.storage.config import Config, reload_config
from oko.io.system.files import read_file_signature
from oko.io.system.home import Home
from oko.io.transcripts.roots import TranscriptRoot


class DeclaredRoots:
    def __init__(self, home: Home, config: Config) -> None:
        self._home, self._config = home, config
        self._config_signature: object = None
        self._names_by_root = map_roots_to_names(home, config)

    def list_changed_roots(self) -> list[TranscriptRoot]:
        """Returns the roots if the file has changed since the last call, and otherwise none."""
        signature = read_file_signature(self._home.get_path("config.toml"))
        if signature == self._config_signature:
            return []
        self._config_signature, self._config = signature, reload_config(self._home, self._config)
        self._names_by_root = map_roots_to_names(self._home, self._config)
        return list(self._names_by_root)

    def find_harness(self, base: str, transcript: str) -> str | None:
        """Returns the declared harness with the deepest root that contains `transcript`."""
        roots = [
            root for root in self._names_by_root if root.harness == base and root.contains_path(transcript)
        ]
        return self._names_by_root[max(roots, key=lambda root: len(root.path))] if roots else None


def map_roots_to_names(home: Home, config: Config) -> dict[TranscriptRoot, str]:
    """A root that several harnesses share belongs to the first. A symlink also has its target's path."""
    names_by_root: dict[TranscriptRoot, str] = {}
    for harness in config.list_declared_harnesses(home):
        for path in harness.list_own_roots(home.user_home):
            for root_path in path, os.path.realpath(path):
                names_by_root.setdefault(TranscriptRoot(harness.base, root_path), harness.name)
    return names_by_root
