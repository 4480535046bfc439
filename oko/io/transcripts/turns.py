"""Extracts the turns that handled given messages, reduced to what a model needs to judge them."""

from collections.abc import Collection, Iterator

from oko.core.entries import Entry, TranscriptSource
from oko.core.governance.settlement import TurnSummary
from oko.core.transcripts.events import SessionExited, TranscriptEvent, TurnEnded
from oko.io.transcripts.reader import TranscriptReader
from oko.io.transcripts.source_order import count_earlier_messages, sort_oldest_first


def read_message_turns(
    sources: Collection[TranscriptSource], numbers: Collection[int]
) -> dict[int, TurnSummary]:
    """Maps each message number to its turn. A turn that a stop hook resumed is still the same turn."""
    turns: dict[int, TurnSummary] = {}
    open_turns: list[TurnSummary] = []
    for event in _read_events(sources):
        if type(event) is Entry:
            if event.number:
                open_turns = [turn for turn in open_turns if not turn.end]
                if not open_turns and len(turns) == len(numbers):
                    break
            for turn in open_turns:
                turn.add_entry(event)
            if event.number and event.number in numbers:
                open_turns.append(turns.setdefault(event.number, TurnSummary()))
        elif isinstance(event, TurnEnded | SessionExited):
            for turn in open_turns:
                turn.record_end(event)
    return turns


def _read_events(sources: Collection[TranscriptSource]) -> Iterator[TranscriptEvent]:
    readers = [TranscriptReader(source) for source in sort_oldest_first(sources)]
    for reader in readers:
        number_offset = count_earlier_messages(reader.source, readers)
        for event in reader.read_events():
            yield event.offset_number(number_offset) if type(event) is Entry else event
