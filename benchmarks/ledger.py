"""Ledger query times, on SQLite and on PostgreSQL.

The ledgers are generated: 500 sessions with one rule each, and a reading for every message.
"""

import json
import random
import subprocess
import uuid
from contextlib import ExitStack

import psycopg

from benchmarks.history import fill_ledger
from benchmarks.measure import format_duration, measure_interleaved, open_temporary_oko, report_measurement
from tests.support.postgres import Cluster

RULE_COUNT, SMALL_MESSAGE_COUNT, LARGE_MESSAGE_COUNT = 500, 10_000, 1_000_000
MACHINE_COUNT, AGENTS_PER_MACHINE = 200, 50


def populate_ledger(oko, url, message_count):
    if url:
        oko.env["OKO_DATABASE_URL"] = url
    oko.start("seed", "--text", "Hello.")
    oko.get_output("tasks", "sweep")  # creates the tables
    oko.get_output("down", "--all")
    fill_ledger(oko, message_count, RULE_COUNT, url)
    assert len(oko.get_json("tasks", "rules", "--all")["rules"]) == RULE_COUNT


def simulate_fleet(oko, url):
    """Each machine's row is what a real service published, with its one flagged agent replicated."""
    oko.env["OKO_DATABASE_URL"] = url
    oko.start("asker", "--text", "ask: make release")
    oko.wait_for_sign("asker", "waiting on a dialog")
    oko.call("fleet.attention")
    oko.get_output("down", "--all")
    with psycopg.connect(url) as db:
        agents, ranking = map(
            json.loads, db.execute("DELETE FROM oko_machines RETURNING agents, ranking").fetchone()
        )
        for machine in range(MACHINE_COUNT):
            identities = [
                {"session": str(uuid.uuid4()), "name": f"a{index}", "silentSeconds": random.randrange(9999)}
                for index in range(AGENTS_PER_MACHINE)
            ]
            machine_ranking = ranking | {
                "examined": AGENTS_PER_MACHINE,
                "agents": [ranking["agents"][0] | identity for identity in identities],
            }
            encoded_documents = [
                json.dumps(document).encode()
                for document in ([agents[0] | identity for identity in identities], machine_ranking)
            ]
            db.execute(
                "INSERT INTO oko_machines VALUES (%s, %s, extract(epoch FROM now()), "
                "extract(epoch FROM now()), %s, %s)",
                [f"id{machine}", f"machine-{machine}", *encoded_documents],
            )
    assert (
        len(oko.get_json("sessions", "attention", "--fleet")["agents"]) == MACHINE_COUNT * AGENTS_PER_MACHINE
    )


def create_homes(stack):
    cluster = stack.enter_context(Cluster("-c listen_addresses=127.0.0.1 -c unix_socket_directories="))
    homes = {}
    for database in ("SQLite", "PostgreSQL"):
        for message_count in (SMALL_MESSAGE_COUNT, LARGE_MESSAGE_COUNT):
            homes[database, message_count] = oko = stack.enter_context(open_temporary_oko())
            populate_ledger(
                oko, cluster.create_database() if database == "PostgreSQL" else None, message_count
            )
    simulate_fleet(fleet := stack.enter_context(open_temporary_oko()), cluster.create_database())
    return homes, fleet


def measure_homes(homes, fleet):
    for database in ("SQLite", "PostgreSQL"):
        pair = [
            homes[database, message_count] for message_count in (SMALL_MESSAGE_COUNT, LARGE_MESSAGE_COUNT)
        ]
        measure_rules(f"{database}, no service", pair)
        for oko in pair:
            oko.get_output("up")
        measure_rules(f"{database}, service up", pair)
        measure_hook(database, pair[1])
        for oko in pair:
            oko.get_output("down")
    for mode in ("no service", "service up"):
        jobs = [["attention", "--fleet"], ["attention", "--fleet", "--json"], ["agents", "--fleet"]]
        durations_seconds = measure_interleaved(
            *(lambda arguments=arguments: fleet.get_output("sessions", *arguments) for arguments in jobs),
            round_count=5,
        )
        for arguments, seconds in zip(jobs, durations_seconds, strict=True):
            target = ("under 1 s", seconds < 1) if arguments[0] == "attention" else ()
            report_measurement(f"`sessions {' '.join(arguments)}`, {mode}", format_duration(seconds), *target)
        fleet.get_output("up")


def measure_rules(label, pair):
    small_ledger_seconds, large_ledger_seconds = measure_interleaved(
        *(lambda oko=oko: oko.get_output("tasks", "rules", "--all") for oko in pair), round_count=9
    )
    measurement = (
        f"{format_duration(large_ledger_seconds)} with {LARGE_MESSAGE_COUNT:,} messages, "
        f"{format_duration(small_ledger_seconds)} with {SMALL_MESSAGE_COUNT:,}"
    )
    meets_target = large_ledger_seconds < 0.5 and large_ledger_seconds <= 1.5 * small_ledger_seconds
    report_measurement(
        f"`tasks rules --all`, {label}", measurement, "under 0.5 s, and at most 1.5 times", meets_target
    )


def measure_hook(database, oko):
    """Times the exact command line that Claude Code runs, through a shell."""
    oko.get_output("hooks", "install")
    group, *_ = json.loads((oko.home / ".claude/settings.json").read_text())["hooks"]["SessionStart"]
    event = json.dumps({"hook_event_name": "SessionStart", "session_id": "new", "cwd": str(oko.project)})

    def run_hook_command():
        command = group["hooks"][0]["command"]
        process = subprocess.run(
            ["sh", "-c", command], input=event, env=oko.env, capture_output=True, text=True
        )
        assert "Rule said on" in process.stdout, process

    (service_seconds,) = measure_interleaved(run_hook_command)
    oko.get_output("down")
    (in_process_seconds,) = measure_interleaved(run_hook_command, round_count=5)
    measurement = f"{format_duration(service_seconds)}; with no service {format_duration(in_process_seconds)}"
    report_measurement(
        f"The hook, {database}", measurement, "under 100 ms with the service", service_seconds < 0.1
    )


def main():
    with ExitStack() as stack:
        measure_homes(*create_homes(stack))


if __name__ == "__main__":
    main()
