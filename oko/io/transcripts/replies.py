"""Reads an agent's reply to one message from its transcript."""

from collections.abc import Collection

from oko.core.entries import Entry, TranscriptSource
from oko.core.transcripts.replies import ReplyAccumulator
from oko.io.transcripts.reader import TranscriptReader
from oko.io.transcripts.source_order import count_earlier_messages, sort_oldest_first


class ReplyReader:
    """Each read continues from the previous one. It can be pickled, to read in a worker process."""

    def __init__(self, number: int) -> None:
        self.reply = ReplyAccumulator(number)
        self._transcript_readers: list[TranscriptReader] = []

    def read_new_events(self, sources: Collection[TranscriptSource]) -> ReplyReader:
        """Returns a new reader if `sources` have changed or a file was rewritten, and otherwise this one."""
        if not self._transcript_readers:
            self._transcript_readers = [TranscriptReader(source) for source in sort_oldest_first(sources)]
        elif {reader.source for reader in self._transcript_readers} != set(sources):
            return ReplyReader(self.reply.number).read_new_events(sources)
        for reader in self._transcript_readers:
            self.reply.awaits_tasks = reader.decoder.starts_turn_after_task
            self.reply.awaits_timers = reader.decoder.sets_timers_by_calls
            number_offset = count_earlier_messages(reader.source, self._transcript_readers)
            for event in reader.read_events():
                if reader.rewind_count:
                    return ReplyReader(self.reply.number).read_new_events(sources)
                self.reply.apply_event(event.offset_number(number_offset) if type(event) is Entry else event)
        return self
