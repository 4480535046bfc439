"""Lists the transcript files under the roots, and identifies the session of each."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from typing import Any

from oko.core.entries import PartialReadError, ReadError, TranscriptSource
from oko.core.limits import MAX_DIRECTORY_DEPTH
from oko.harness import get_harness, load_harnesses
from oko.harness.transcripts import COMPRESSION_SUFFIXES
from oko.io.transcripts.line_recovery import parse_line_records
from oko.io.transcripts.reader import describe_os_error
from oko.io.transcripts.roots import TranscriptRoot
from oko.io.transcripts.stores import JSONL_STORE, get_store
from oko.io.transcripts.stores.base import FileSignature, TranscriptStore

WAL_SUFFIX = "-wal"  # of a SQLite database's write-ahead log
HEADER_LINE_COUNT = 64  # a file's session and start time are within this many lines


@cache
def get_transcript_suffixes() -> tuple[str, ...]:
    plain_suffixes = {harness.transcripts.suffix for harness in load_harnesses().values()}
    return tuple(
        suffix + compression_suffix
        for suffix in plain_suffixes
        for compression_suffix in ("", *COMPRESSION_SUFFIXES)
    )


def walk_transcripts(
    root_path: str, roots: Sequence[TranscriptRoot], read_errors: list[ReadError]
) -> Iterator[tuple[str, FileSignature | None]]:
    """Yields each transcript of `roots` at or under `root_path`, with its signature if the store lists it."""
    subtree = TranscriptRoot("", root_path)
    roots = [root for root in roots if root.contains_path(root_path) or subtree.contains_path(root.path)]
    layout_suffixes = (*get_harness(root.harness).transcripts.layout_suffixes for root in roots)
    for file_path in _walk_files(root_path, (*get_transcript_suffixes(), *layout_suffixes), read_errors):
        for root in roots:
            if root.contains_path(file_path) and root.is_transcript(file_path):
                store = get_store(root.harness, file_path)
                try:
                    yield from store.list_transcripts(file_path).items()
                    if omission := store.get_omission(file_path):
                        read_errors.append(PartialReadError(file_path, omission))
                except OSError as error:
                    read_errors.append(ReadError(file_path, describe_os_error(error)))
                break


def _walk_files(
    root_path: str, suffixes: tuple[str, ...], read_errors: list[ReadError], depth: int = MAX_DIRECTORY_DEPTH
) -> Iterator[str]:
    """Yields `root_path` if it is a file, or the files under it. Follows symlinks, down to `depth`."""
    try:
        with os.scandir(root_path) as directory_iterator:
            entries = list(directory_iterator)
    except NotADirectoryError:
        if os.path.isfile(root_path):
            yield root_path
        return
    except FileNotFoundError:
        return
    except OSError as error:
        read_errors.append(ReadError(root_path, describe_os_error(error)))
        return
    for entry in entries:
        if entry.name.endswith(suffixes):
            yield entry.path
        elif depth and is_subdirectory(entry):
            yield from _walk_files(entry.path, suffixes, read_errors, depth - 1)


def is_subdirectory(entry: os.DirEntry[str]) -> bool:
    """Returns False for a symlink to an ancestor directory."""
    if not entry.is_symlink():
        return entry.is_dir()
    parent = os.path.realpath(os.path.dirname(entry.path)) + "/"
    return os.path.isdir(entry.path) and not parent.startswith(os.path.realpath(entry.path).rstrip("/") + "/")


def find_transcripts(roots: Sequence[TranscriptRoot], read_errors: list[ReadError]) -> dict[str, list[str]]:
    """Maps each file to the harnesses whose roots contain it."""
    files: dict[str, list[str]] = {}
    root_paths: dict[str, str] = {}  # a symlink to another root adds no files
    for root in roots:
        root_path = root_paths.setdefault(os.path.realpath(root.path), root.path)
        for path, _ in walk_transcripts(root_path, [root._replace(path=root_path)], read_errors):
            if root.harness not in (harness_names := files.setdefault(path, [])):
                harness_names.append(root.harness)
    return files


def identify_source(path: str, harness_names: Sequence[str]) -> tuple[TranscriptSource, bool]:
    """Returns the file's source, and whether that is conclusive: a required header may not exist yet."""
    formats = {name: get_harness(name).transcripts for name in harness_names}
    harness = harness_names[0]
    if len(harness_names) == 1 and formats[harness].is_path_conclusive(path):
        return TranscriptSource(path, harness, *formats[harness].get_owner_from_path(path)), True
    if head := list(islice(read_records(path, HEADER_LINE_COUNT, get_store(harness, path)), 2)):
        harness = next((name for name in harness_names if formats[name].matches_first_records(head)), harness)
    owner = formats[harness].get_owner_from_path(path)
    if head and not formats[harness].is_path_conclusive(path):
        owner = formats[harness].get_owner_from_records(owner, head)
    return TranscriptSource(path, harness, *owner), len(head) > 1


def read_lines(path: str, max_lines: int | None, store: TranscriptStore) -> Iterator[bytes]:
    """Yields nothing if the transcript cannot be read: the reader of its entries reports the error."""
    with suppress(OSError):
        yield from store.read_first_records(path, max_lines)


def read_records(
    path: str, max_lines: int | None = None, store: TranscriptStore = JSONL_STORE
) -> Iterator[dict[str, Any]]:
    return chain.from_iterable(map(parse_line_records, read_lines(path, max_lines, store)))
