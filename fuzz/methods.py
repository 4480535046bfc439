"""Calls every method of a real service with each invalid value in each field. It takes no options."""

import sys

from fuzz import WORK_DIRECTORY
from tests.support.invalid_parameters import create_referenced_records, generate_invalid_calls
from tests.support.oko import Oko

BLOCKING_METHODS = ("sessions.wait", "sessions.watch")

failure_count = 0
with Oko(WORK_DIRECTORY) as oko, oko.spawn("up", "--foreground", stderr=None) as service:
    service.stdout.readline()
    create_referenced_records(oko)
    for call in (calls := list(generate_invalid_calls())):
        try:
            failure = call.find_fault(oko, timeout_seconds=1 if call.method in BLOCKING_METHODS else 30)
        except TimeoutError:
            failure = None if call.method in BLOCKING_METHODS else f"{call}: no response"
        if failure:
            failure_count += 1
            print(failure, flush=True)
        if call.method == "sessions.start":
            for terminal in oko.call("sessions.terminals")["terminals"]:
                if terminal["name"] != "a" and terminal["state"] != "ended":
                    oko.call("sessions.end", id=terminal["id"])
    crashed_actors = [actor for actor in oko.call("service.status")["actors"] if actor["restarts"]]
    oko.run("down", "--all")
print(f"{len(calls):,} calls, {failure_count} failures; actors that crashed: {crashed_actors}")
sys.exit(bool(failure_count or crashed_actors))
