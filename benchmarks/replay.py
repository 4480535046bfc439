"""Measures false alarms on recorded transcripts, and the detection of faults injected into them.

    python -m benchmarks.replay DIRECTORY [--alarms]

DIRECTORY contains `claude/`, `codex/`, `omp/` and `pi/`, each with that harness's files at any depth.
"""

import math
import random
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.measure import format_measurement, report_measurement
from benchmarks.replay_faults import CALL_SECONDS, inject_fault, list_completed_calls
from benchmarks.replay_rules import RULE_NAMES, Replay, get_entries, read_transcripts
from oko.core.attention.declaration import AttentionDeclaration
from oko.core.times import format_time
from oko.io.storage.declarations import load_declaration
from oko.io.system.home import Home

SEED_COUNT = 10


def measure_false_alarms(files, declaration, show_alarms):
    calls = sum(
        len(entry.calls) for records in files.values() for record in records for entry in get_entries(record)
    )
    alarms = Replay(declaration).run(files)
    oko_alarms = [alarm for alarm in alarms if alarm.rule == "Oko"]
    loop_counts = Counter(alarm.rule for alarm in alarms if alarm.sign == "looping")

    def format_rate(alarm_count):
        return f"{alarm_count} ({1000 * alarm_count / calls:.1f} per 1,000)"

    other_rates = "; ".join(f"{rule}'s rule {format_rate(loop_counts[rule])}" for rule in RULE_NAMES[1:])
    job = f"`looping` alarms in {len(files)} unmodified files with {calls:,} calls"
    report_measurement(
        job,
        f"{format_rate(loop_counts['Oko'])}; {other_rates}",
        "at most 2 per 1,000",
        loop_counts["Oko"] <= calls * 0.002,
    )
    measurement = (
        f"{format_rate(len(oko_alarms))}: {format_measurement(Counter(alarm.sign for alarm in oko_alarms))}"
    )
    report_measurement(
        "Alarms of every sign in those files",
        measurement,
        "at most 10 per 1,000",
        len(oko_alarms) <= calls * 0.01,
    )
    for alarm in alarms if show_alarms else ():
        print(
            f"  {format_time(alarm.at)} {Path(alarm.source.path).name} {alarm.rule}, "
            f"{alarm.sign}: {alarm.evidence}"
        )


def measure_detection(files, declaration, show_misses):
    eligible_sources = [
        source
        for source, records in files.items()
        if not source.agent and len(list_completed_calls(records)) >= 12
    ]
    delays_seconds = {
        kind: {rule: [] for rule in RULE_NAMES} for kind in ("loop", "cycle", "long cycle", "stall")
    }
    for kind, detections in delays_seconds.items():
        for seed in range(SEED_COUNT):
            rng = random.Random(f"{kind} {seed}")
            modified_files = {
                source: inject_fault(source, files[source], kind, rng) for source in eligible_sources
            }
            alarms = Replay(declaration).run(
                files | {source: injection[0] for source, injection in modified_files.items()}
            )
            for _, fault in modified_files.values():
                expected_sign = "stalled call" if kind == "stall" else "looping"
                matching_alarms = [
                    alarm
                    for alarm in alarms
                    if (alarm.source, alarm.sign) == (fault.source, expected_sign)
                    and fault.start < alarm.at <= fault.end
                ]
                for rule, first_delay_seconds in {
                    alarm.rule: alarm.at - fault.start for alarm in reversed(matching_alarms)
                }.items():
                    detections[rule].append(
                        first_delay_seconds - 1
                        if kind == "stall"
                        else 1 + math.ceil(round(first_delay_seconds / CALL_SECONDS / fault.length, 3))
                    )
                if show_misses and all(alarm.rule != "Oko" for alarm in matching_alarms):
                    records = modified_files[fault.source][0]
                    call = next(
                        call
                        for record in records
                        for entry in get_entries(record)
                        for call in entry.calls
                        if call.id == "injected-0"
                    )
                    print(
                        f"  missed {kind}: {Path(fault.source.path).name} {call.tool} {call.arguments!s:.100}"
                    )
        delay_format = "after {:.0f} s" if kind == "stall" else "at round {:.0f}"
        measurement = {
            rule: f"{len(rule_delays_seconds)}, {delay_format.format(statistics.median(rule_delays_seconds))}"
            if rule_delays_seconds
            else 0
            for rule, rule_delays_seconds in detections.items()
        }
        report_measurement(f"Detected of {SEED_COUNT * len(eligible_sources)} injected {kind}s", measurement)
    trial_count = len(delays_seconds) * SEED_COUNT * len(eligible_sources)
    oko_count, *other_counts = (
        sum(len(detections[rule]) for detections in delays_seconds.values()) for rule in RULE_NAMES
    )
    measurement = (
        f"Oko {oko_count} ({oko_count / trial_count:.1%}); "
        f"OpenHands {other_counts[0]}; Gemini CLI {other_counts[1]}"
    )
    report_measurement(
        f"Detected of all {trial_count}",
        measurement,
        "95%, and no fewer than either",
        oko_count >= max(0.95 * trial_count, *other_counts),
    )


def main(directory, *flags):
    with tempfile.TemporaryDirectory() as empty_directory:
        declaration = load_declaration(Home(empty_directory), "attention.json", AttentionDeclaration)
    files = read_transcripts(directory)
    measure_false_alarms(files, declaration, "--alarms" in flags)
    measure_detection(files, declaration, "--alarms" in flags)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
