"""Has the model classify the stored messages that have no reading, in batches."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, takewhile

import trio
from attrs import Factory, define, frozen

from oko.actors.ledger.client import LedgerClient
from oko.actors.ledger.history_marker import HistoryMarker
from oko.actors.ledger.open_task_cache import OpenTaskLoader
from oko.actors.model import ModelClient
from oko.actors.runtime import Actor, DirtyKeySet
from oko.actors.runtime.synchronization import run_concurrently
from oko.actors.state.fleet import FleetState
from oko.core.errors import Refusal
from oko.core.ledger import classification
from oko.core.ledger.history import get_start_time, is_after_history
from oko.core.ledger.records import MODEL_READER, LedgerMessage, MessageKind, Reading, build_reading
from oko.core.times import format_time
from oko.io.ledger import messages, readings
from oko.io.ledger.history_marks import load_history_marks
from oko.io.model.settings import load_model_settings
from oko.io.system.home import Home

_DEBOUNCE_SECONDS = 0.5
_RETRY_DELAYS_SECONDS = (5.0, 30.0, 600.0, 3600.0)  # the last repeats, so that it outlasts a daily cap
_MAX_BACKGROUND_MESSAGES = 200  # per session and round
_MAX_CONCURRENCY = 4
_MAX_FAILURES = 3

log = logging.getLogger(__name__)


@define
class ClassificationResult:
    readings: list[Reading] = Factory(list)
    failures: list[str] = Factory(list)


@frozen
class BatchClassifier:
    _open_tasks: OpenTaskLoader
    _model_client: ModelClient
    _ledger: LedgerClient
    # By the part's hash, until its message is recorded: a retry of a long message continues where it failed.
    _part_readings: dict[int, classification.PartReading] = Factory(dict)

    async def classify_messages(
        self, unclassified_messages: Sequence[LedgerMessage], *, is_background: bool
    ) -> ClassificationResult:
        """A text that many sessions received is classified once. Each batch is recorded as it returns."""
        messages_by_text: dict[str, list[LedgerMessage]] = {}
        for message in unclassified_messages:
            messages_by_text.setdefault(message.text, []).append(message)
        result = ClassificationResult()

        async def try_classify_messages(texts: Sequence[str]) -> None:
            try:
                batch = {text: messages_by_text[text] for text in texts}
                stored_readings = await self._classify_batch(batch, is_background)
                result.readings += stored_readings
            except Refusal as refusal:
                result.failures.append(str(refusal))

        batches = list(classification.split_into_batches(messages_by_text))
        pending_batches = takewhile(lambda _: len(result.failures) < _MAX_FAILURES, batches)
        await run_concurrently(try_classify_messages, pending_batches, _MAX_CONCURRENCY)
        return result

    async def _classify_batch(
        self, messages_by_text: Mapping[str, Sequence[LedgerMessage]], is_background: bool
    ) -> list[Reading]:
        sessions = {message.session for group in messages_by_text.values() for message in group}
        parts_by_text = {text: classification.split_into_parts(text) for text in messages_by_text}
        unique_parts = dict.fromkeys(chain(*parts_by_text.values()))
        reading_by_part = {
            part: reading for part in unique_parts if (reading := self._part_readings.get(hash(part)))
        }
        unread_parts = [part for part in unique_parts if part not in reading_by_part]
        for parts in classification.split_into_batches(unread_parts):
            response = await self._model_client.query_model(
                classification.READINGS_PROMPT,
                classification.build_batch_data(parts),
                background_sessions=sessions if is_background else None,
                check=partial(classification.find_readings_error, message_count=len(parts)),
            )
            for reading in response.readings:
                part = parts[reading.id - 1]
                reading_by_part[part] = self._part_readings[hash(part)] = reading
        now = format_time(time.time())
        classified_messages = []
        for text, group in messages_by_text.items():
            kind, scope = classification.merge_readings(
                [reading_by_part[part] for part in parts_by_text[text]]
            )
            classified_messages += [
                (message, build_reading(message, kind, MODEL_READER, now, scope)) for message in group
            ]
        stored_readings = await self._ledger.write(readings.record_model_readings, classified_messages)
        for part in unique_parts:
            self._part_readings.pop(hash(part), None)
        if any(reading.kind is MessageKind.ORDER for reading in stored_readings):
            await self._open_tasks.invalidate_tasks()
        return stored_readings


@define(eq=False)
class Classifier(Actor):
    """Runs in the background, so only on messages newer than the session's role and the model settings."""

    _home: Home
    _fleet: FleetState
    _ledger: LedgerClient
    _batch_classifier: BatchClassifier
    _history_marker: HistoryMarker
    _dirty_sessions: DirtyKeySet = Factory(DirtyKeySet)

    async def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._classify_on_changes)

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._mark_new_roles)

    def schedule_session(self, session: str) -> None:
        self._dirty_sessions.add_key(session)

    async def _mark_new_roles(self) -> None:
        """A launch or a `/clear` gives a session its role without a request."""
        changed_sessions = DirtyKeySet()
        with self._fleet.roles.subscribe(changed_sessions.add_key):
            await self._history_marker.mark_sessions()
            while True:
                await changed_sessions.wait()
                await self._history_marker.mark_sessions(changed_sessions.drain_keys())

    async def _classify_on_changes(self) -> None:
        failed_sessions: set[str] = set()
        failure_count = 0
        while True:
            retry_seconds = _RETRY_DELAYS_SECONDS[min(failure_count, len(_RETRY_DELAYS_SECONDS)) - 1]
            with trio.move_on_after(retry_seconds if failed_sessions else math.inf):
                await self._dirty_sessions.wait()
            await trio.sleep(_DEBOUNCE_SECONDS)
            sessions = failed_sessions | self._dirty_sessions.drain_keys()
            try:
                pending_messages = await self._list_pending_messages(sessions)
                result = await self._batch_classifier.classify_messages(pending_messages, is_background=True)
                errors = result.failures
            except Refusal as refusal:
                errors = [str(refusal)]
            if errors and not failure_count:
                log.warning("the operator's newest messages were not classified: %s", errors[0])
            failed_sessions, failure_count = (sessions, failure_count + 1) if errors else (set(), 0)

    async def _list_pending_messages(self, sessions: set[str]) -> list[LedgerMessage]:
        pending_messages = list[LedgerMessage]()
        if not ((settings := load_model_settings(self._home)) and settings.daily_unasked):
            return pending_messages
        history_marks = load_history_marks(self._home)
        for session in sorted(sessions):
            if role := self._fleet.roles.get(session):
                start_time, mark = get_start_time(settings, role), history_marks.get(session)
                with suppress(messages.MalformedMessageError):  # the commands that read it report the error
                    unclassified_messages: list[LedgerMessage] = await self._ledger.read(
                        [], messages.list_unread_messages, session, _MAX_BACKGROUND_MESSAGES
                    )
                    pending_messages += (
                        message
                        for message in unclassified_messages
                        if is_after_history(message, start_time, mark)
                    )
        return pending_messages
