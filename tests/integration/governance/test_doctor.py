"""`oko doctor`."""

import json
import sqlite3
from contextlib import closing

from tests.support.governance.fleet import build_tama_hook
from tests.support.work import WorkRepository


def list_problems(oko):
    result = oko.run("doctor", "--json")
    failed_checks = [check for check in json.loads(result.stdout)["checks"] if check["status"] == "problem"]
    assert result.returncode == bool(failed_checks)
    return [f"{check['detail']} {check['action']}" for check in failed_checks]


def test_doctor_passes_on_a_new_home_and_creates_no_file(oko):
    output = oko.get_output("doctor")

    assert "npm install -g @anthropic-ai/claude-code" in output
    assert "oko model set --harness" in output
    assert list(oko.home.iterdir()) == []


def test_doctor_reports_each_send_blocker_with_its_remedy(oko, team, repo, judge):
    repo.create_contested_error(team)
    team.record_ruling()
    team.install_tama(build_tama_hook("gate"))
    oko.write("declarations/standing.json", "[")
    oko.state.chmod(0o755)

    expected = (
        "--subject hook:gate",
        "oko model set",
        "standing.json",
        "oko scorecard resolve C1",
        "chmod 700",
    )
    assert [
        fragment in problem_text for fragment, problem_text in zip(expected, list_problems(oko), strict=True)
    ] == [True] * 5

    judge.serve_model(oko, "--key-env", "MY_KEY")
    assert "export MY_KEY, then oko model probe" in list_problems(oko)[1]
    assert judge.received_data == []


def test_each_corrupt_file_is_reported_once_and_stops_no_other_check(oko):
    oko.get_output("defects", "record", "--title", "One")
    for name in ("config.toml", "oko.db", "session-roles.json"):
        oko.write(name, "{ damaged")

    reported_problems = list_problems(oko)

    assert [
        sum(name in problem_text for problem_text in reported_problems)
        for name in ("config.toml", "oko.db", "session-roles")
    ] == [1] * 3
    assert (oko.state / "oko.db").read_text() == "{ damaged"


def test_a_corrupt_message_text_and_a_corrupt_index_are_reported_and_the_text_is_not_resent(oko):
    oko.start("a")
    oko.deliver_message("a", "Keep the table")
    oko.get_output("sessions", "search", "table")
    assert list_problems(oko) == []
    oko.get_output("down")
    with closing(sqlite3.connect(oko.state / "oko.db")) as db, db:
        db.execute("UPDATE sends SET text = 'Drop the table'")
    with closing(sqlite3.connect(oko.state / "index.db")) as db:
        db.executescript("PRAGMA writable_schema = ON; DELETE FROM sqlite_schema WHERE name = 'dropped'")

    text_problem, index_problem = list_problems(oko)

    assert "corrupt texts" in text_problem
    assert "(M1)" in text_problem
    assert "index.db" in index_problem
    assert "M1 is corrupt" in oko.run_expecting_error("sessions", "send", "a", "--text-of", "M1", "--submit")


def test_doctor_reports_a_malformed_project_file_and_trust_store(oko):
    WorkRepository(oko).initialize_repository({".oko.toml": "\nverify = 3\n"})
    (problem_text,) = list_problems(oko)
    assert ".oko.toml cannot be read: line 2, verify" in problem_text

    oko.write("trusted.json", "{")

    assert any("trusted.json cannot be read" in problem_text for problem_text in list_problems(oko))
