"""Runs recorded transcripts through Oko's signs and two published rules, and collects their alarms."""

import json
import math
from pathlib import Path

from attrs import frozen

from oko.core.agents import derive_agent_state
from oko.core.attention.norms import Norms, collect_samples
from oko.core.attention.ranking import evaluate_signs, get_evaluation_deadline
from oko.core.attention.sign_input import EvaluationContext, SignInput
from oko.core.entries import Entry, Kind, TranscriptSource
from oko.core.transcripts.accumulator import ActivityAccumulator
from oko.core.transcripts.activity_builder import build_activity
from oko.io.transcripts.finder import identify_source
from oko.io.transcripts.reader import TranscriptReader

RULE_NAMES = ("Oko", "OpenHands", "Gemini CLI")


@frozen
class Record:
    at: float
    events: list


@frozen
class Alert:
    rule: str
    sign: str
    source: TranscriptSource
    at: float
    evidence: str = ""


def get_entries(record):
    return [event for event in record.events if type(event) is Entry and not event.copied]


def read_transcripts(directory):
    """Returns each file's records. A missing or decreasing timestamp becomes the previous record's."""
    files = {}
    for path in sorted(Path(directory).glob("*/**/*.jsonl")):
        source, _ = identify_source(str(path), [path.relative_to(directory).parts[0]])
        records = [Record(0.0, events) for _, events in TranscriptReader(source).read_records(is_final=True)]
        timestamps = [
            max((entry.timestamp or 0.0 for entry in get_entries(record)), default=0.0) for record in records
        ]
        now = next(filter(None, timestamps), 0.0)
        files[source] = [
            Record(now := max(now, timestamp), record.events)
            for timestamp, record in zip(timestamps, records, strict=True)
        ]
    return files


class PublishedRules:
    """OpenHands: one call and result 4 times in a row. Gemini CLI: a cycle of 1 to 5 calls, 5 times."""

    def __init__(self):
        self._open_calls, self._recent_calls, self._call_result_pairs = {}, [], []
        self._is_triggered = dict.fromkeys(RULE_NAMES[1:], False)

    def apply_entry(self, entry):
        """Returns the rules that begin to fire at `entry`. A user message resets both."""
        if entry.kind is Kind.USER:
            self._recent_calls, self._call_result_pairs = [], []
        for call in entry.calls:
            self._open_calls[call.id] = json.dumps([call.tool, call.arguments], sort_keys=True)
            self._recent_calls.append(self._open_calls[call.id])
        if entry.call in self._open_calls:
            self._call_result_pairs.append((self._open_calls.pop(entry.call), entry.text))
        previous_triggers, self._is_triggered = (
            self._is_triggered,
            {
                "OpenHands": self._call_result_pairs[-4:] == self._call_result_pairs[-1:] * 4 != [],
                "Gemini CLI": any(
                    self._recent_calls[-5 * period :] == self._recent_calls[-period:] * 5 != []
                    for period in range(1, 6)
                ),
            },
        )
        return [
            rule
            for rule, is_triggered in self._is_triggered.items()
            if is_triggered and not previous_triggers[rule]
        ]


class Replay:
    """Evaluates a session as the service does: at each record, and at its next recheck time."""

    def __init__(self, declaration):
        self.alarms = []
        self._declaration, self._norms = declaration, Norms()
        (
            self._accumulators,
            self._published_rules,
            self._activities,
            self._recheck_times,
            self._active_signs,
        ) = (
            {},
            {},
            {},
            {},
            {},
        )

    def run(self, files):
        records = [(source, record) for source, source_records in files.items() for record in source_records]
        last_records = {
            source: source_records[-1] for source, source_records in files.items() if source_records
        }
        main_sources = {source.session: source for source in files if not source.agent}
        for source, record in sorted(records, key=lambda pair: pair[1].at):
            while (
                self._recheck_times
                and (next_source := min(self._recheck_times, key=self._recheck_times.get))
                and self._recheck_times[next_source] < record.at
            ):
                self._evaluate_session(next_source, self._recheck_times[next_source] + 0.001)
            self._accumulators.setdefault(source, ActivityAccumulator()).apply_events(record.events)
            published_rules = self._published_rules.setdefault(source, PublishedRules())
            self.alarms += [
                Alert(rule, "looping", source, record.at)
                for entry in get_entries(record)
                for rule in published_rules.apply_entry(entry)
            ]
            if (main := main_sources.get(source.session) if source.agent else source) in self._accumulators:
                subagent_accumulators = [
                    accumulator
                    for key, accumulator in self._accumulators.items()
                    if key.agent and key.session == main.session
                ]
                self._activities[main] = build_activity(
                    self._accumulators[main], main, subagent_accumulators, None, None
                )
                self._evaluate_session(main, record.at)
            if record is last_records[source]:  # its state after the file was copied is unknown
                self._recheck_times.pop(source, None)
        return self.alarms

    def _evaluate_session(self, source, now):
        since_time = now - 3600 * self._declaration.activity_hours
        for key, activity in list(self._activities.items()):
            if activity.last_at < since_time and key not in self._recheck_times:
                self._norms.update_session(key.path)
                del self._activities[key]
        self._recheck_times.pop(source, None)
        if not (activity := self._activities.get(source)):
            return
        self._norms.update_session(source.path, collect_samples(activity, (), since_time, ()))
        sign_input = SignInput(
            label=source.session,
            state=derive_agent_state(activity, None),
            activity=activity,
            printed_waits=activity.waits,
        )
        if get_evaluation_deadline(sign_input, self._declaration) <= now:
            return
        evaluation = evaluate_signs(sign_input, EvaluationContext(self._declaration, self._norms, now))
        previous_signs, self._active_signs[source] = (
            self._active_signs.get(source, ()),
            {(sign.sign, sign.occasion) for sign in evaluation.signs},
        )
        self.alarms += [
            Alert("Oko", sign.sign, source, now, sign.evidence)
            for sign in evaluation.signs
            if (sign.sign, sign.occasion) not in previous_signs
        ]
        if evaluation.changes_at < math.inf:
            self._recheck_times[source] = evaluation.changes_at
