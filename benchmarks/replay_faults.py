"""Injects a loop, a cycle or a hanging call into a recorded transcript."""

from attrs import frozen
from msgspec.structs import replace

from benchmarks.replay_rules import Record, get_entries
from oko.core.entries import Entry, Kind, ToolCall, TranscriptSource
from oko.core.times import format_time
from oko.core.transcripts.events import TurnEnded

REPEAT_COUNT = 10  # of an injected loop or cycle
STALL_SECONDS = 900.0  # of an injected hanging call
CALL_SECONDS = 5.0  # of each other injected call


@frozen
class Fault:
    kind: str
    source: TranscriptSource
    start: float
    end: float
    length: int  # of one round, in calls


def list_completed_calls(records):
    """Returns the main agent's (call, result, record index); the index is None while calls overlap."""
    running_calls, completed_calls = {}, []
    for index, record in enumerate(records):
        for entry in (entry for entry in get_entries(record) if not entry.agent):
            running_calls.update({call.id: call for call in entry.calls})
            if call := running_calls.pop(entry.call, None):
                completed_calls.append((call, entry, None if running_calls else index))
        if any(type(event) is TurnEnded for event in record.events):
            running_calls.clear()
    return completed_calls


def is_waiting_call(call):
    """Such a call may legitimately repeat, or wait a long time for a person."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    is_sleep = str(arguments.get("command")).startswith("sleep ")
    return (
        call.tool in ("BashOutput", "AskUserQuestion", "ExitPlanMode")
        or arguments.get("chars") == ""
        or is_sleep
    )


def inject_fault(source, records, kind, rng):
    """At a seeded index, makes the session repeat its last calls, or makes its last call hang."""
    calls = list_completed_calls(records)
    length = {"loop": 1, "stall": 1, "cycle": rng.randint(2, 5), "long cycle": rng.randint(6, 10)}[kind]
    candidates = [
        position for position, (*_, index) in enumerate(calls) if index is not None and position + 1 >= length
    ]
    last_index = rng.choice(
        [
            position
            for position in candidates
            if not all(
                is_waiting_call(completed_call[0])
                for completed_call in calls[position + 1 - length : position + 1]
            )
        ]
    )
    index = calls[last_index][2] + 1
    start = now = records[index - 1].at
    injected_records = []
    for count, (call, result, _) in enumerate(
        calls[last_index + 1 - length : last_index + 1] * (1 if kind == "stall" else REPEAT_COUNT)
    ):
        repeated_call = ToolCall(f"injected-{count}", call.tool, call.arguments)
        injected_records.append(
            Record(now := now + 1, [Entry(format_time(now), Kind.ASSISTANT, "", (repeated_call,))])
        )
        now += STALL_SECONDS if kind == "stall" else CALL_SECONDS - 1
        injected_records.append(
            Record(now, [replace(result, at=format_time(now), call=repeated_call.id, commits=())])
        )

    def shift_event(event):
        has_timestamp = type(event) is Entry and event.timestamp
        return replace(event, at=format_time(event.timestamp + now - start)) if has_timestamp else event

    shifted_records = [
        Record(record.at + now - start, list(map(shift_event, record.events))) for record in records[index:]
    ]
    return records[:index] + injected_records + shifted_records, Fault(kind, source, start, now, length)
