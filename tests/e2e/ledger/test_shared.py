"""Machines that share one PostgreSQL database."""

import json
from contextlib import ExitStack
from urllib.parse import quote

import psycopg
import pytest

from tests.support.ledger.ledgers import RULE_TEXT, SPECIAL_CHARACTER_RULE, Ledger, run_hook
from tests.support.oko import read_directory_contents
from tests.support.polling import poll_until
from tests.support.postgres import PASSWORD

DIALOG_SIGN = "waiting on a dialog"


@pytest.fixture
def machines(oko, shared_database):
    """The ledgers of three homes."""
    with ExitStack() as stack:
        homes = [oko, *(stack.enter_context(oko.create_peer(name)) for name in ("second", "third"))]
        for home in homes:
            home.env["OKO_MACHINE"] = home.home.name
        yield [Ledger(home, shared_database.url) for home in homes]


def test_three_services_sweep_concurrently_without_duplicates_across_a_database_restart(
    machines, cluster, classifier_model
):
    common_writer = machines[0].create_session("Hello.")
    local_writers = [machine.create_session("Hello.") for machine in machines]

    def append_messages(number):
        for writer in (common_writer, *local_writers):
            for index in range(5):
                writer.add_user_message(f"Never {number}.{index} in {writer.session}").save()
        for machine in machines[1:]:  # simulates a directory synchronized between the machines
            with (machine.oko.home / common_writer.build_path()).open("ab") as copy:
                copy.write(common_writer.path.read_bytes()[copy.tell() :])

    def count_rows():
        return [
            machines[0].execute_sql(f"SELECT count(*) FROM oko_{table}")[0][0]
            for table in ("messages", "readings")
        ]

    append_messages(0)
    for machine, writer in zip(machines, local_writers, strict=True):
        for session in (common_writer.session, writer.session):
            machine.oko.get_output("sessions", "role", "set", session, "supervisor", "--by", "operator")
        classifier_model.serve_model(machine.oko)
    for arguments in (["up"], ["tasks", "sweep"]):  # table creation is part of the race
        for process in [machine.oko.spawn(*arguments) for machine in machines]:
            _, errors = process.communicate()
            assert process.returncode == 0, errors
    assert count_rows() == [24, 24]

    for writer in (common_writer, *local_writers):
        writer.advance_clock(1000)
    append_messages(1)
    cluster.stop()
    append_messages(2)
    for machine in machines:
        machine.oko.wait_until(
            lambda machine=machine: machine.oko.call("sessions.attention")["unread"], "the outage to be named"
        )
    cluster.start()
    append_messages(3)

    poll_until(lambda: count_rows() == [84, 84], "the sweeps to catch up")
    texts = machines[0].list_rule_texts()
    assert len(texts) == len(set(texts)) == 80
    assert machines[1].list_rule_texts() == machines[2].list_rule_texts() == texts


def test_the_fleet_lists_each_machine_and_marks_an_inactive_machine(machines):
    local_home, remote_home, stopped_home = (machine.oko for machine in machines)
    local_home.start("calm")
    remote_home.start("asker", "--text", "ask: true")
    stopped_home.start("lost", "--text", "ask: true")

    def list_ranked_agents():
        return [
            (agent["machine"], agent["name"], agent["quiet"])
            for agent in local_home.call("fleet.attention")["agents"]
        ]

    poll_until(lambda: len(list_ranked_agents()) == 2)
    stopped_home.kill()
    machines[0].execute_sql("UPDATE oko_machines SET heard_at = heard_at - 600 WHERE name = 'third'")
    machines[0].execute_sql(
        "INSERT INTO oko_machines SELECT 'x', 'torn', heard_at, 0, '{', '{' FROM oko_machines LIMIT 1"
    )

    for _ in ("with the service", "without"):
        ranking = local_home.get_json("sessions", "attention", "--fleet")
        assert [
            (agent["machine"], agent["name"], agent["quiet"], agent["signs"][0]["sign"])
            for agent in ranking["agents"]
        ] == [
            ("second", "asker", False, DIALOG_SIGN),
            ("third", "lost", True, DIALOG_SIGN),
        ]
        assert [error["source"] for error in ranking["unread"]] == ["torn"]
        agents = local_home.get_json("sessions", "agents", "--fleet")["sessions"]
        assert {agent["name"]: agent["machine"] for agent in agents} == {
            "calm": "home",
            "asker": "second",
            "lost": "third",
        }
        assert [
            agent["name"]
            for agent in local_home.get_json("sessions", "agents", "--fleet", "--state", "idle")["sessions"]
        ] == ["calm"]
        for arguments in ("agents", "attention"):
            machines[0].execute_sql(
                "UPDATE oko_machines SET heard_at = extract(epoch FROM now()) - 600 WHERE name = 'third'"
            )
            assert "quiet: third, for 10 min" in local_home.get_output("sessions", arguments, "--fleet")
        local_home.get_output("down")


def test_the_fleet_needs_a_shared_database(oko):
    assert "OKO_DATABASE_URL" in oko.run_expecting_error("sessions", "agents", "--fleet")


def test_other_features_work_during_a_database_outage_and_no_password_leaks(oko, shared_database, cluster):
    shared_database.create_rule(SPECIAL_CHARACTER_RULE)
    oko.start("lead", "--role", "supervisor")
    assert SPECIAL_CHARACTER_RULE in run_hook(oko)
    cluster.stop()

    oko.start("asker", "--text", "ask: true")
    assert oko.send("lead", RULE_TEXT)["delivery"] == "submitted"
    oko.wait_for_sign("asker", DIALOG_SIGN)
    context = run_hook(oko)
    assert ("could not read" in context, SPECIAL_CHARACTER_RULE in context) == (True, True)
    outputs = [context]
    for arguments in (
        "tasks rules --all",
        "tasks rules --open",
        "tasks sweep",
        "sessions attention --fleet",
        "doctor",
    ):
        result = oko.run(*arguments.split())
        assert (result.returncode, "cannot be reached" in result.stdout + result.stderr) == (1, True), result
        outputs += result.stdout, result.stderr
    cluster.start()

    poll_until(
        lambda: [message["stored"] for message in shared_database.get_task_map("lead")] == [True],
        "the sweep to catch up",
    )
    oko.wait_until(lambda: not oko.call("sessions.attention")["unread"], "the outage to be over")
    outputs += (content.decode(errors="replace") for content in read_directory_contents(oko.state).values())
    assert not any(PASSWORD[:9] in text for text in outputs)


@pytest.mark.timeouts(hook_ledger=4)
def test_an_unresponsive_database_blocks_no_session(oko, shared_database):
    shared_database.create_rule()
    oko.start("lead", "--role", "supervisor")
    assert RULE_TEXT in run_hook(oko)

    with psycopg.connect(shared_database.url) as blocker:
        blocker.execute("LOCK TABLE oko_readings")
        assert oko.send("lead", "ask: true")["delivery"] == "submitted"
        oko.wait_for_sign("lead", DIALOG_SIGN)
        context = run_hook(oko)

    assert ("did not answer within 4 s" in context, RULE_TEXT in context) == (True, True)


@pytest.mark.parametrize(
    ("url_template", "cause"),
    [
        ("postgresql://oko:hush%2Dword@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgresql://oko:hush@/#word@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgresql://127.0.0.1:{port}/postgres?user=oko&password=hush&wrong=1", "libpq does not know"),
        (
            "postgresql://127.0.0.1:{port}/postgres?user=oko&password=hush&connect_timeout=x",
            "connect_timeout",
        ),
        ("postgresql://oko:hush/postgres", "is not of the form"),
        ("postgress://oko:hush@127.0.0.1/postgres", "is not of the form"),
    ],
)
def test_an_invalid_url_is_refused_without_printing_its_password(oko, cluster, url_template, cause):
    oko.write("config.toml", f"databaseUrl = {json.dumps(url_template.format(port=cluster.port))}")
    for arguments in (["tasks", "rules", "--all"], ["tasks", "sweep", "--open"], ["doctor"]):
        result = oko.run(*arguments)
        output = result.stdout + result.stderr
        assert (result.returncode, cause in output, "hush" in output) == (1, True, False), output


def test_copy_uploads_the_local_ledger_and_the_first_connection_prints_an_upload_notice(oko, cluster):
    local_ledger = Ledger(oko)
    local_ledger.create_rule(SPECIAL_CHARACTER_RULE)
    oko.get_output("tasks", "withdraw", local_ledger.create_rule().session, 1)
    rules_before = local_ledger.list_rules()
    assert "no shared ledger is set" in oko.run_expecting_error("tasks", "copy")
    shared_ledger = Ledger(oko, cluster.create_database())

    up_result = oko.run("up")
    assert ("Uploaded there" in up_result.stderr, "oko tasks copy" in up_result.stderr) == (True, True)
    assert "oko tasks copy" in oko.run("doctor").stdout

    copy_result = oko.run("tasks", "copy")
    assert ("copied 2 messages and 2 readings" in copy_result.stdout, copy_result.stderr) == (True, "")
    assert "copied 0 messages and 0 readings" in oko.get_output("tasks", "copy")
    assert shared_ledger.list_rules() == rules_before
    assert oko.run("doctor").returncode == 0


def test_a_command_is_refused_when_the_service_uses_a_different_ledger(oko, cluster):
    oko.get_output("up")
    database_env = {"OKO_DATABASE_URL": cluster.create_database()}

    refusal = oko.run_expecting_error("tasks", "rules", "--all", env=database_env)

    assert ("the running service uses its local ledger" in refusal, quote(PASSWORD[:9]) in refusal) == (
        True,
        False,
    )
    assert "could not read" in run_hook(oko, env=database_env)
