"""The root paths that are searched for transcripts."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from oko.harness import load_harnesses
from oko.io.system.files import replace_file
from oko.io.system.home import Home
lazy from oko.io.storage.config import Config, load_config

_SAVED_ROOTS_FILENAME = "transcript-roots.json"
_FORMAT_VERSION = 1


class TranscriptRoot(NamedTuple):
    harness: str
    path: str  # a directory, or one transcript outside every root directory

    def contains_path(self, path: str) -> bool:
        return path.startswith(self.path) and path[len(self.path) : len(self.path) + 1] in ("", "/")

    def is_transcript(self, path: str) -> bool:
        """Returns whether `path`, which is under this root, is a transcript."""
        return path == self.path or load_harnesses()[self.harness].transcripts.is_transcript(path)


def list_known_roots(home: Home, config: Config | None, env: Mapping[str, str]) -> list[TranscriptRoot]:
    """Returns each harness's default roots, the configured roots, and those used by broker terminals."""
    env = {**env, "HOME": home.user_home}
    roots = [
        TranscriptRoot(name, os.path.normpath(os.path.join(home.user_home, path.removeprefix("~/"))))
        for name, harness in load_harnesses().items()
        for path in (
            *harness.transcripts.list_roots(env),
            *(config.get_harness_config(name).roots if config else ()),
        )
    ]
    roots += (
        TranscriptRoot(harness.base, path)
        for harness in (config.list_declared_harnesses(home) if config else ())
        for path in harness.list_own_roots(home.user_home)
    )
    return list(dict.fromkeys(roots + _load_saved_roots(home)))


def load_command_roots(home: Home) -> list[TranscriptRoot]:
    # Importing `load_config` takes as long as reading 4 MB of transcript.
    config = load_config(home) if os.path.lexists(home.get_path("config.toml")) else None
    return list_known_roots(home, config, os.environ)


def _load_saved_roots(home: Home) -> list[TranscriptRoot]:
    try:
        with open(home.get_path(_SAVED_ROOTS_FILENAME), "rb") as file:
            document = json.load(file)
        if document["version"] != _FORMAT_VERSION:
            return []
        roots = [TranscriptRoot(*map(str, root)) for root in document["roots"]]
    except OSError, ValueError, LookupError, TypeError:
        return []  # only a hint: the next launch under such a root saves it again
    return [root for root in roots if root.harness in load_harnesses()]


def save_roots(home: Home, roots: Iterable[TranscriptRoot]) -> None:
    unique_roots = dict.fromkeys([*_load_saved_roots(home), *roots])
    home.ensure_directory()
    document = {"version": _FORMAT_VERSION, "roots": list(unique_roots)}
    replace_file(home.get_path(_SAVED_ROOTS_FILENAME), json.dumps(document).encode())
