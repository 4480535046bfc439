"""`oko wait`, Stado's files and `oko blockers`, on live agents."""

import json
import os
import re
import subprocess

from oko.core.waits import parse_wait_lines
from tests.support.attention.fixtures import run_action
from tests.support.attention.signs import format_wait_line

BLOCKER_SIGN = "blocker that is not one"


def test_oko_wait_preserves_streams_and_exit_status_and_estimates_its_due_time(oko):
    def run_wait(*arguments, **options):
        result = oko.run("wait", *arguments, **options)
        (_, started_wait), (_, ended_wait) = parse_wait_lines(result.stderr)
        assert ended_wait is None
        return result, started_wait

    result, first_wait = run_wait("--", "cat", input="a; b\n")
    assert (result.returncode, result.stdout, first_wait.due) == (0, "a; b\n", None)
    assert 1 <= (second_wait := run_wait("--", "cat", input="")[1]).due - second_wait.since < 30
    assert (
        round((explicit_wait := run_wait("--due", "2m", "--", "cat", input="")[1]).due - explicit_wait.since)
        == 120
    )
    for _ in range(2):
        result, failed_wait = run_wait("--", "sh", "-c", "echo x; exit 3")
        assert (result.returncode, failed_wait.due) == (3, None)
    assert run_wait("--", "no-such-program")[0].returncode == 127
    assert "after `--`" in oko.run_expecting_error("wait", "make", code=2)
    assert os.listdir(oko.state / "waits") == []


def test_a_wait_past_due_is_attributed_to_its_agent_and_its_action_ends_only_the_wait(oko):
    oko.write("declarations/attention.json", {"stalledCall": {"floor": 0.2}})
    oko.start("patient", "--text", "run: oko wait --due 1h -- sleep 600")
    oko.start("late", "--text", "run: oko wait --due 0.5s -- sleep 600\nsay: Went on.")

    sign = oko.wait_for_sign("late", "wait past due")

    assert "`sleep 600`" in sign["evidence"]
    assert list(oko.get_signs("late")) == ["wait past due"]
    oko.wait_until(lambda: not oko.get_signs("patient"))  # its call is stalled until `oko wait` has started
    run_action(oko, sign)
    oko.wait_for_state("late", "idle")
    assert oko.get_signs("late") == {}
    assert [wait["name"] for wait in oko.get_json("waits", "list")["waits"]] == ["patient"]
    assert "no wait 1-1 is open" in oko.run_expecting_error("waits", "interrupt", "1-1")


def test_the_references_example_ranks_first_with_both_signs(oko, create_session):
    supervisor, looping_writer, executor = (
        create_session(oko.home).add_answer("Ready.").save(),
        create_session(oko.home),
        create_session(oko.home, 600),
    )
    for attempt in "abcdef":
        looping_writer.add_tool_call(attempt, "pytest").add_tool_result(attempt, "1 failed")
    looping_writer.save()
    with subprocess.Popen(["sleep", "600"]) as stado_process:
        try:
            line = format_wait_line(executor.now, executor.now + 42, name=f"{stado_process.pid}-1")
            (directory := oko.home / ".stado/waits").mkdir(parents=True)
            (directory / f"{stado_process.pid}-1").write_text(line)
            executor.add_tool_call("c", "stado hosts up &").add_tool_result("c", line).add_answer(
                "Waiting for the host."
            ).save()
            oko.get_output("sessions", "role", "set", supervisor.session, "supervisor", "--by", "operator")
            oko.get_output(
                "sessions",
                "role",
                "set",
                executor.session,
                "executor",
                "--supervisor",
                supervisor.session,
                "--by",
                "operator",
            )
            for defect in ("D1", "D2"):
                oko.get_output("defects", "record", "--title", f"Item {defect}")
                oko.get_output("defects", "assign", defect, "--owner", executor.session)

            first_agent, second_agent = oko.get_json("sessions", "policy", "run")["agents"]

            overdue_sign, stopped_sign, _ = first_agent["signs"]
            assert (first_agent["session"], second_agent["session"]) == (
                executor.session,
                looping_writer.session,
            )
            assert (overdue_sign["sign"], stopped_sign["sign"]) == ("wait past due", "stopped with open work")
            assert re.search(r"due time 20\S+Z \(measured: 42s, stado hosts up\)", overdue_sign["evidence"])
            assert re.search("D1.*D2", stopped_sign["evidence"])
            assert (overdue_sign["action"].split()[0], stopped_sign["action"].split()[0]) == (
                "Interrupt",
                "Continue",
            )
            run_action(oko, overdue_sign)
            assert stado_process.wait(10) < 0
        finally:
            stado_process.kill()
    remaining_signs = [
        sign["sign"]
        for agent in oko.get_json("sessions", "policy", "run")["agents"]
        for sign in agent["signs"]
    ]
    assert remaining_signs == ["looping", "stopped with open work", "prose to the operator"]


def test_a_refused_blocker_is_recorded_and_a_second_raises_a_sign_until_its_action_is_run(oko):
    oko.start_team("a")
    oko.send("a", "Fix it.\nrun: oko blockers record --item D1", "--defect", "new")
    oko.wait_for_sign("a", "stopped with open work")
    assert BLOCKER_SIGN not in oko.get_signs("a")
    oko.send("a", "run: oko blockers record --item d1 --waits-on D1", "--defect", "D1")

    sign = oko.wait_for_sign("a", BLOCKER_SIGN)

    assert re.search("B1 was refused .*names no open defect.*B2 was refused .*itself", sign["evidence"])
    assert [blocker["state"] for blocker in oko.get_json("blockers", "list")["blockers"]] == [
        "refused",
        "refused",
    ]
    run_action(oko, sign)
    oko.wait_until(lambda: BLOCKER_SIGN not in oko.get_signs("a"))


def test_a_blocker_is_standing_until_it_is_cleared_or_its_defect_is_finished(oko, create_session):
    record = (
        "blockers",
        "record",
        "--session",
        create_session(oko.home).save().session,
        "--item",
        "the release",
    )
    oko.get_output("defects", "record", "--title", "Schema")
    assert [oko.get_json(*record, "--waits-on", "d1")["state"] for _ in range(2)] == ["standing"] * 2
    assert oko.get_json("blockers", "clear", "b1")["state"] == "cleared"
    oko.get_output("defects", "close", "D1")
    assert oko.get_json("blockers", "list")["blockers"] == []
    assert "D1 is closed, so it blocks nothing" in oko.run_expecting_error(*record, "--waits-on", "D1")
    assert "no defect D9" in oko.run_expecting_error(*record, "--waits-on", "D9")
    assert "requires --session" in oko.run_expecting_error("blockers", "record", "--item", "x", code=2)
    latest_page = oko.get_json("blockers", "list", "--all", "--limit", "3")
    assert ([blocker["id"] for blocker in latest_page["blockers"]], latest_page["more"]) == (
        ["B2", "B3", "B4"],
        True,
    )


def test_watch_prints_the_ranking_at_each_change_and_reconnects(oko):
    oko.start("a")
    with oko.spawn("watch", "--json") as watch:
        try:
            assert json.loads(watch.stdout.readline())["agents"] == []

            oko.send("a", "ask: true")
            assert json.loads(watch.stdout.readline())["agents"][0]["name"] == "a"
            oko.get_output("down")
            assert watch.stderr.readline().startswith("stale: ")
            oko.get_output("up")
            while not json.loads(watch.stdout.readline())["agents"]:
                pass  # the new service has not read the dialog yet
            assert watch.poll() is None
        finally:
            watch.kill()
