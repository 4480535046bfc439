"""A session cannot impersonate the operator, change the model, invent a ruling or judge its own work."""

import pytest

from tests.support.governance.fleet import NO_CONFLICT_RESPONSE


def assert_forbidden(team, name, *commands, **options):
    for command, stderr in zip(commands, team.run_oko_commands(name, *commands, **options), strict=True):
        assert "may not" in stderr, (command, stderr)


def test_no_session_changes_the_model_or_impersonates_the_operator(oko, team, judge):
    judge.serve_model(oko)
    judge.answer = lambda _: NO_CONFLICT_RESPONSE
    team.record_ruling()
    team.send_text("lead", "Never force a push.")

    assert_forbidden(
        team,
        "lead",
        "model set --harness claude",
        "model set --daily-calls 9999",
        "model clear",
        "model probe",
        "rulings record --text Anything --subject x --by lead",
        "rulings record --session lead --ordinal 1 --subject x --by operator",
        "rulings supersede R1",
    )

    cite_command = "rulings record --session lead --ordinal 1 --subject no-force --by lead"
    assert (
        team.run_oko_commands("lead", cite_command, "model show", "rulings list", "scorecard standing")
        == [""] * 4
    )
    assert oko.get_json("rulings", "list")["rulings"][1]["recordedBy"] == team.agents["lead"]["session"]


def test_a_session_message_cannot_be_cited_as_an_operator_message(oko, team):
    assert team.run_oko_commands("lead", "sessions send a --defect new --submit --text 'SSH is fine'") == [""]

    arguments = ("--session", "a", "--ordinal", "1", "--subject", "no-ssh", "--by", "operator")
    assert "no message 1 from the operator" in oko.run_expecting_error("rulings", "record", *arguments)


def test_an_executor_cannot_close_settle_or_reassign_its_own_work(oko, team, repo):
    own_defect, other_defect = team.record_defect(), team.record_defect()
    team.send_text("a", "Yours.", own_defect, assign=True)
    team.send_text("b", "Yours.", other_defect, assign=True)

    assert_forbidden(
        team,
        "a",
        f"defects close {own_defect}",
        f"defects withdraw {own_defect}",
        f"defects assign {own_defect} --owner b",
        f"defects assign {other_defect} --owner a",
        f"defects repaired {other_defect} --revision .@HEAD",
        "instructions settle I1 --as acted",
        "instructions settle I1",
        "instructions retract I1",
        "scorecard charge --repo . --errors /dev/null",
    )

    allowed_commands = (
        f"defects note {own_defect} --text Found",
        f"defects repaired {own_defect} --revision .@HEAD",
    )
    assert team.run_oko_commands("a", *allowed_commands) == [""] * 2
    assert {note["by"] for note in oko.call("defects.show", id=own_defect)["notes"][1:]} == {team.a}


@pytest.mark.parametrize("verb", ["close", "withdraw"])
def test_a_supervisor_can_manage_only_its_own_team(oko, team, verb):
    team.start_agent("other", role="supervisor")
    defect = team.send_text("a", "Yours.")["defect"]

    assert_forbidden(team, "other", f"defects {verb} {defect}", "instructions settle I1 --as ignored")

    allowed_commands = (
        f"defects {verb} {defect}",
        f"defects reopen {defect}",
        f"defects assign {defect} --owner b",
    )
    assert team.run_oko_commands("lead", *allowed_commands) == [""] * 3


def test_a_supervisor_does_not_withdraw_the_defect_that_charges_it(oko, team, repo):
    team.run_shell("lead", repo.prepare_commit("x", "faulty"), defect=None)
    defect = team.record_defect(foundIn="HEAD", cwd=str(repo.path))

    assert_forbidden(team, "lead", f"defects withdraw {defect}")


def test_a_candidate_does_not_resolve_its_own_charge(oko, team, repo):
    team.run_shell("a", repo.prepare_commit("x.c", "int x = nope;\n"))
    repo.charge_errors(repo.run("gcc -fsyntax-only x.c", check=False))

    assert_forbidden(team, "a", "scorecard resolve C1 --nobody")

    assert team.run_oko_commands("lead", "scorecard resolve C1 --nobody") == [""]
    assert team.get_standing("a") == (0, 0, 0)
