"""The commit calls in the transcripts."""

from collections.abc import Sequence

from attrs import evolve

from oko.core.entries import Entry, ReadError, TranscriptSource, parse_timestamp_or_none
from oko.core.governance.commits import CommitCall
from oko.core.transcripts.events import (
    BackgroundTaskChanged,
    LateCommit,
    SessionMetadata,
    TranscriptEvent,
    TurnEnded,
)
from oko.core.transcripts.tool_calls import (
    get_command,
    get_script,
    may_commit,
    may_rebase,
    parse_commit_ids,
    unescape_script,
)
from oko.io.transcripts.finder import find_transcripts, identify_source
from oko.io.transcripts.reader import (
    TranscriptReader,
    describe_os_error,
    translate_read_errors,
)
from oko.io.transcripts.roots import TranscriptRoot
from oko.io.transcripts.stores import get_store
from oko.io.transcripts.stores.base import FileSignature

_MAX_COMMAND_CHARACTERS = 10_000


def find_sources_modified_since(
    roots: Sequence[TranscriptRoot], since_time: float, read_errors: list[ReadError]
) -> dict[TranscriptSource, FileSignature]:
    signatures = {}
    for path, harness_names in find_transcripts(roots, read_errors).items():
        try:
            signature = get_store(harness_names[0], path).read_signature(path)
        except OSError as error:
            read_errors.append(ReadError(path, describe_os_error(error)))
            continue
        if signature.modified_at >= since_time:
            signatures[identify_source(path, harness_names)[0]] = signature
    return signatures


def read_commit_calls(source: TranscriptSource) -> list[CommitCall]:
    call_finder = _CallFinder(source.session)
    with translate_read_errors(source):
        for _, events in TranscriptReader(source).read_records():
            call_finder.handle_record(events)
    return [*call_finder.calls.values(), *call_finder.rebase_calls]


class _CallFinder:
    def __init__(self, session: str) -> None:
        self.calls: dict[str, CommitCall] = {}
        self.rebase_calls: list[CommitCall] = []
        self._running_rebases: set[str] = set()
        self._session = session
        self._model: str | None = None
        self._last_entry: Entry | None = None
        self._running_calls: set[str] = set()
        self._background_calls: dict[str, str] = {}  # by task id: calls that run on after their result
        self._finished_calls: set[str] = set()  # background calls that had ended by the next entry

    def handle_record(self, record: Sequence[TranscriptEvent]) -> None:
        answered_call = None
        for event in record:
            if type(event) is SessionMetadata:
                self._model = event.model or self._model
            elif type(event) is TurnEnded:
                self._end_calls(self._running_calls)
            elif type(event) is LateCommit and self.calls:
                last_call_id, call = next(reversed(self.calls.items()))
                self.calls[last_call_id] = evolve(
                    call, ended_at=parse_timestamp_or_none(event.at), printed_ids=call.printed_ids + event.ids
                )
            elif type(event) is Entry and not event.copied:  # history that a fork copied is its parent's
                self._handle_entry(event)
                answered_call = event.call if event.call in self.calls else answered_call
        for task in (event for event in record if type(event) is BackgroundTaskChanged):
            if task.running and answered_call:  # as `make test && git commit` does
                self._background_calls[task.id] = answered_call
                self.calls[answered_call] = evolve(self.calls[answered_call], ended_at=None)
            elif not task.running and task.id in self._background_calls:
                self._finished_calls.add(self._background_calls.pop(task.id))

    def _handle_entry(self, entry: Entry) -> None:
        self._last_entry = entry
        self._end_calls(self._finished_calls)
        for call in filter(may_commit, entry.calls):
            command = (unescape_script(get_script(call)) or get_command(call) or "")[:_MAX_COMMAND_CHARACTERS]
            self.calls[call.id] = CommitCall(
                self._session, self._model, command, entry.timestamp or 0, None, ()
            )
            self._running_calls.add(call.id)
        self._running_rebases.update(call.id for call in entry.calls if may_rebase(call))
        if entry.call in self._running_rebases:
            self._running_rebases.remove(entry.call)
            timestamp, printed_ids = entry.timestamp or 0, parse_commit_ids(entry.text)
            self.rebase_calls.append(
                CommitCall(self._session, self._model, "", timestamp, timestamp, printed_ids, is_rebase=True)
            )
        if entry.call in self.calls:
            self._running_calls.discard(entry.call)
            self.calls[entry.call] = evolve(
                self.calls[entry.call], model=self._model, ended_at=entry.timestamp, printed_ids=entry.commits
            )

    def _end_calls(self, calls: set[str]) -> None:
        ended_at = self._last_entry.timestamp if calls and self._last_entry else None
        while calls:
            call = calls.pop()
            self.calls[call] = evolve(self.calls[call], ended_at=ended_at)
