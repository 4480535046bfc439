"""Streams a session's entries as they are written, including those of sub-agents that start later."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from oko.core.entries import Entry, TranscriptSource
from oko.io.transcripts.inventory import TranscriptInventory
from oko.io.transcripts.message_stream import MessageStream
from oko.io.transcripts.watcher import FallbackWatcher


async def follow_session(stream: MessageStream, on_batches: Callable[[Iterable[list[Entry]]], None]) -> None:
    """Passes the entries not yet returned to `on_batches`, then each addition, until cancelled."""
    inventory = TranscriptInventory(stream.roots)
    with closing(FallbackWatcher()) as watcher:
        for root in inventory.roots:
            # Before reading, so that no change is missed in between.
            watcher.add_root(root.path, is_database=inventory.is_database(root.path))
        changed_paths = {root.path for root in inventory.roots}
        while True:
            affected_sources = dict.fromkeys(_refresh_sources(stream, inventory, changed_paths))
            current_sources = [
                source for source in affected_sources if inventory.sources.get(source.path) == source
            ]
            for source in list(stream.sources):
                if inventory.sources.get(source.path) != source:
                    stream.remove_source(source)
            for source in current_sources:
                if source not in stream.sources:
                    stream.sources.append(source)
                on_batches(stream.read_source_batches(source))
            changed_paths = await watcher.wait_for_changes()


def _refresh_sources(
    stream: MessageStream, inventory: TranscriptInventory, changed_paths: Iterable[str]
) -> Iterator[TranscriptSource]:
    for root_path in sorted(changed_paths):
        for path in (
            [root_path] if root_path in inventory.sources else sorted(inventory.walk_paths(root_path))
        ):
            for source in inventory.refresh_path(path):
                if stream.session in (source.session, source.agent):
                    yield source
