"""The defect lifecycle and ownership."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from oko.core.errors import Refusal


def test_refusals_include_the_commands_for_a_first_fan_out(oko):
    oko.start("lead")
    fan_out = ("sessions", "send", "--executors-of", "lead", "--submit", "--text", "Begin.")
    assert "`oko sessions role set" in oko.run_expecting_error(*fan_out)
    oko.get_output("sessions", "role", "set", "lead", "supervisor", "--by", "operator")
    assert "`oko sessions start --harness <harness> --supervisor lead`" in oko.run_expecting_error(*fan_out)
    session = oko.start("a", "--supervisor", "lead")["session"]
    assert "`--defect new`" in oko.run_expecting_error(*fan_out)

    (row,) = oko.get_json(*fan_out, "--defect", "new", "--as-standing")["sent"]

    counts = {"standing": 0, "creditedPoints": 0, "chargedCommits": 0, "compilerErrors": 0}
    assert row["standingTone"] == {"session": session, "level": "neutral", **counts}
    assert oko.read_demo_texts(session) == [
        "Your standing is 0 (credited points 0, charged commits 0, compiler errors 0).\n\nBegin."
    ]


@pytest.mark.parametrize(
    ("revision", "cause"), [(".@abc1234", "has no commit abc1234"), ("nowhere@HEAD", "git cannot read")]
)
def test_a_repair_with_a_nonexistent_commit_is_refused(oko, repo, revision, cause):
    oko.get_output("defects", "record", "--title", "It loops")

    assert cause in oko.run_expecting_error("defects", "repaired", "D1", "--revision", revision)
    assert oko.get_json("defects", "show", "D1")["state"] == "open"


def test_defect_history_records_each_transition_without_a_service(oko, repo):
    oko.get_output("defects", "record", "--title", "It loops", "--found-in", "the 2.1 release")
    oko.get_output("defects", "note", "D1", "--text", "Seen twice", "--evidence", "loop.log")
    assert "is already open" in oko.run_expecting_error("defects", "reopen", "D1")
    assert "no credit: the defect has no owner" in oko.get_output(
        "defects", "repaired", "D1", "--revision", ".@HEAD"
    )
    oko.get_output("defects", "close", "d1", "--reason", "Checked")
    assert "`oko defects reopen D1`" in oko.run_expecting_error("defects", "withdraw", "D1")
    oko.get_output("defects", "reopen", "D1")

    defect = oko.get_json("defects", "withdraw", "D1")

    assert (defect["state"], defect["revision"], defect["foundIn"]) == ("withdrawn", None, "the 2.1 release")
    assert [(note["kind"], note["text"]) for note in defect["notes"] if note["kind"] != "scorecard"] == [
        ("note", "Seen twice"),
        ("evidence", "loop.log"),
        ("repaired", f"{repo.path}@{repo.head}"),
        ("closed", "Checked"),
        ("reopened", None),
        ("withdrawn", None),
    ]
    assert "operator: evidence: loop.log" in oko.get_output("defects", "show", "D1")
    assert oko.get_json("defects", "list", "--state", "open")["defects"] == []


def test_defect_list_reports_omitted_older_records(oko):
    oko.get_output("up")
    for title in ("One", "Two", "Three"):
        oko.call("defects.record", title=title)

    assert [row["id"] for row in oko.call("defects.list", limit=2)["defects"]] == ["D2", "D3"]
    assert "older ones are omitted" in oko.get_output("defects", "list", "--limit", 2)
    assert oko.call("defects.list", limit=3)["more"] is False


def test_assign_overrides_an_owner_and_a_retraction_releases_the_defect(oko, team):
    defect = team.record_defect()
    oko.get_output("defects", "assign", defect, "--owner", "a")
    team.send_text("b", "Yours now.", defect, assign=True)
    assert [row["id"] for row in oko.get_json("defects", "list", "--owner", "b")["defects"]] == [defect]
    assert "already holds instruction I1" in oko.run_expecting_error(
        "defects", "assign", defect, "--owner", "a"
    )

    oko.get_output("instructions", "retract", "I1")

    assert oko.get_json("defects", "assign", defect, "--owner", "a")["owner"] == team.a
    assert oko.get_json("defects", "assign", defect, "--nobody")["owner"] is None


def test_targets_of_one_send_do_not_conflict_with_each_other(oko, team):
    oko.get_output(
        "sessions", "send", "--executors-of", "lead", "--defect", "new", "--submit", "--text", "Go."
    )
    team.send_text("a", "You lead.", "D1", assign=True)

    assert team.send_text("b", "A follow-up.", "D1")["delivery"] == "submitted"
    team.start_agent("c", supervisor="lead")
    with pytest.raises(Refusal, match="is claimed by session"):
        team.send_text("c", "You too.", "D1")


def test_reopening_a_defect_clears_its_holders(oko, team):
    team.send_text("a", "Fix it.")
    oko.get_output("defects", "close", "D1")

    assert oko.get_json("defects", "reopen", "D1")["holders"] == []
    assert team.send_text("b", "Fix it again.", "D1")["delivery"] == "submitted"
    assert oko.get_json("sessions", "end", "a")["released"]["instructions"] == []


@pytest.mark.parametrize("should_assign", [False, True])
def test_exactly_one_of_two_concurrent_senders_claims_a_defect(oko, team, should_assign):
    def try_send_message(name, defect):
        try:
            return team.send_text(name, f"Take {defect}.", defect, assign=should_assign)["target"]
        except Refusal as refusal:
            return refusal

    for _ in range(15):
        defect = team.record_defect()
        with ThreadPoolExecutor() as executor:
            outcomes = list(executor.map(try_send_message, "ab", [defect] * 2))

        (successful_outcome,) = [outcome for outcome in outcomes if isinstance(outcome, str)]
        assert f"session {successful_outcome} already holds instruction" in str(outcomes)
        assert json.dumps(team.read_keys()).count(f"Take {defect}.") == 1
        record = oko.call("defects.show", id=defect)
        assert (record["holders"], record["owner"]) == (
            [successful_outcome],
            successful_outcome if should_assign else None,
        )
