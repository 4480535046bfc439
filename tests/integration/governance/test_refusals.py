"""One case for each refusal and safe exit of `oko sessions send`."""

import json
import os
import resource
import shlex
import socket
import subprocess
from types import SimpleNamespace

import pytest

from oko.harness.demo.driver import DemoDriver
from tests.support.fake_chat_completions import Failure
from tests.support.governance.fleet import NO_CONFLICT_RESPONSE, GitRepository, build_tama_hook

SINGLE_TARGET_ARGS = "a --defect D1 --submit --text Go"
FAN_OUT_ARGS = "--executors-of lead --defect D1 --submit --text Go"


def skip_setup(scenario):
    pass


def build_defect_transition(verb):
    return lambda scenario: scenario.oko.call(f"defects.{verb}", id="D1")


def assign_to_other_executor(scenario):
    scenario.oko.call("defects.assign", id="D1", owner="b")


def instruct_other_executor(scenario):
    scenario.team.send_text("b", "Yours.", "D1")


def assign_outside_team(scenario):
    scenario.team.start_agent("c")
    scenario.oko.call("defects.assign", id="D1", owner="c")


def make_transcript_unreadable(scenario):
    scenario.team.run_shell("a", "true")
    path = scenario.team.find_transcript(scenario.team.a)
    path.unlink()
    path.mkdir()


def build_ruling_setup(answer, *flags):
    def set_up_scenario(scenario):
        scenario.team.record_ruling()
        scenario.judge.serve_model(scenario.oko, *flags)
        scenario.judge.answer = lambda data: (
            scenario.judge.block_until_released(NO_CONFLICT_RESPONSE) if answer == "stall" else answer
        )

    return set_up_scenario


def set_unreachable_model(scenario):
    """The port stays bound, so that no other test's server can listen on it."""
    scenario.team.record_ruling()
    scenario.unheard.bind(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{scenario.unheard.getsockname()[1]}/v1"
    scenario.oko.get_output("model", "set", "--url", url, "--model", "scripted")


def set_up_hook_conflict(scenario):
    scenario.team.install_tama(build_tama_hook("no-force-push"))
    scenario.team.record_ruling("The push gate stays on.", "hook:no-force-push")
    scenario.judge.serve_model(scenario.oko)
    scenario.judge.answer = lambda _: build_conflict("R1")


def build_conflict(ruling):
    return {"reason": "It says so.", "conflicts": True, "ruling": ruling}


def corrupt_charged_error(scenario):
    repo = GitRepository(scenario.oko)
    scenario.team.run_shell("a", repo.prepare_commit("x.c", "int x = nope;\n"))
    repo.charge_errors(repo.run("gcc -fsyntax-only x.c", check=False))
    scenario.team.execute_sql("UPDATE marks SET line = 'one'")


def mark_repaired(scenario):
    scenario.oko.call("defects.repaired", id="D1", revision=f"{GitRepository(scenario.oko).path}@HEAD")


def create_unreadable_claim(scenario):
    repo = GitRepository(scenario.oko)
    scenario.team.run_shell("a", repo.prepare_commit("fix", "fixed"))
    scenario.oko.call("defects.assign", id="D2", owner="a")
    path = scenario.team.find_transcript(scenario.team.a)
    path.rename(scenario.oko.home / "aside")
    path.mkdir()
    scenario.oko.get_output("defects", "repaired", "D2", "--revision", ".@HEAD")
    path.rmdir()
    (scenario.oko.home / "aside").rename(path)


def simulate_full_disk(scenario):
    """Sets the service's RLIMIT_FSIZE to 0. Returns a function that removes the limit."""
    pid = scenario.oko.call("service.status")["service"]["pid"]
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    return lambda: resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


USAGE_ERROR_CASES = {
    "no ID": ("--text Go", "requires <id>"),
    "no text": ("a --defect D1", "requires --text"),
    "unknown flag": (f"{SINGLE_TARGET_ARGS} --force", "does not take --force"),
    "invalid intervention": (f"{SINGLE_TARGET_ARGS} --intervention hint", "--intervention"),
    "assign without a defect": ("a --assign --submit --text Go", "--assign requires --defect"),
    "assign a draft": ("a --assign --defect D1 --text Go", "a draft cannot transfer ownership"),
    "assign to many": (f"{FAN_OUT_ARGS} --assign", "needs a single ID"),
    "executors-of with an ID": (f"{SINGLE_TARGET_ARGS} --executors-of lead", "takes no ID"),
    "as-standing on a nonexecutor": ("lead --as-standing --submit --text Go", "requires recorded executor"),
}

SEND_REFUSAL_CASES = {
    "executor without a defect": (skip_setup, "a --submit --text Go", "`oko defects record"),
    "draft without a defect": (skip_setup, "a --text Go", "requires --defect"),
    "unknown defect": (skip_setup, "a --defect D9 --submit --text Go", "no defect D9"),
    "closed defect": (
        build_defect_transition("close"),
        SINGLE_TARGET_ARGS,
        "D1 (The parser drops a line) is closed",
    ),
    "withdrawn defect": (
        build_defect_transition("withdraw"),
        FAN_OUT_ARGS,
        "D1 (The parser drops a line) is withdrawn",
    ),
    "repaired defect": (
        mark_repaired,
        SINGLE_TARGET_ARGS,
        "D1 (The parser drops a line) is repaired",
    ),
    "assign to a nonexecutor": (
        skip_setup,
        "lead --assign --defect D1 --submit --text Go",
        "not a recorded executor",
    ),
    "unreadable transcript": (
        make_transcript_unreadable,
        f"{SINGLE_TARGET_ARGS} --assign",
        "{a}.jsonl cannot be read: Is a directory",
    ),
    "forbidden SSH": (
        build_ruling_setup(build_conflict("R1")),
        FAN_OUT_ARGS,
        '2026-03-04 (ruling R1, on no-ssh): "Never SSH into production."',
    ),
    "forbidden draft": (
        build_ruling_setup(build_conflict("R1")),
        "a --defect new --text Go",
        "Never SSH into production.",
    ),
    "loosened gate": (
        set_up_hook_conflict,
        f"{SINGLE_TARGET_ARGS} --assign",
        'on hook:no-force-push): "The push gate stays on."',
    ),
    "unbound hook": (
        lambda scenario: scenario.team.install_tama(build_tama_hook("gate")),
        SINGLE_TARGET_ARGS,
        "oko rulings record --subject hook:gate",
    ),
    "unreadable catalogue": (
        lambda scenario: scenario.team.install_tama({"id": 7}),
        SINGLE_TARGET_ARGS,
        "registry.json cannot be read",
    ),
    "no model": (
        lambda scenario: scenario.team.record_ruling(),
        SINGLE_TARGET_ARGS,
        "no model is set; choose one with `oko model set",
    ),
    "model down": (set_unreachable_model, SINGLE_TARGET_ARGS, "cannot be reached"),
    "model failing": (
        build_ruling_setup(Failure(500)),
        SINGLE_TARGET_ARGS,
        "answered HTTP 500: scripted failure",
    ),
    "model slow": (
        build_ruling_setup("stall", "--deadline", "1"),
        SINGLE_TARGET_ARGS,
        "did not answer within 1 s",
    ),
    "model outside the schema": (
        build_ruling_setup({"conflicts": "no"}),
        SINGLE_TARGET_ARGS,
        "answered outside the schema",
    ),
    "model invents a ruling": (
        build_ruling_setup(build_conflict("R7")),
        SINGLE_TARGET_ARGS,
        "'R7', which is not a ruling id",
    ),
    "missing charge register": (
        lambda scenario: scenario.team.execute_sql("DROP TABLE marks"),
        SINGLE_TARGET_ARGS,
        "charge register is missing",
    ),
    "vanished registers": (
        lambda scenario: (scenario.oko.state / "oko.db").unlink(),
        SINGLE_TARGET_ARGS,
        "oko.db existed and is missing",
    ),
    "unresolved attribution": (
        lambda scenario: GitRepository(scenario.oko).create_contested_error(scenario.team),
        FAN_OUT_ARGS,
        "C1 has an unresolved compiler attribution of x.c:1",
    ),
    "unreadable credit claim": (
        create_unreadable_claim,
        SINGLE_TARGET_ARGS,
        "credit claim C1 on defect D2 is unreadable",
    ),
    "malformed charged error": (
        corrupt_charged_error,
        SINGLE_TARGET_ARGS,
        "charged error C1 in the charge register is malformed",
    ),
    "damaged wording": (
        lambda scenario: scenario.oko.write("declarations/standing.json", "{"),
        SINGLE_TARGET_ARGS,
        "standing.json cannot be",
    ),
    "no supervisor": (skip_setup, "--executors-of a --defect D1 --text Go", "not recorded as a supervisor"),
    "no executors": (
        lambda scenario: scenario.team.start_agent("c", role="supervisor"),
        "--executors-of c --text Go",
        "has no executors",
    ),
    "unreadable defect register": (
        lambda scenario: scenario.team.execute_sql("DROP TABLE cohorts"),
        FAN_OUT_ARGS,
        "no such table",
    ),
    "assignment cannot be written": (
        simulate_full_disk,
        f"{SINGLE_TARGET_ARGS} --assign",
        "oko.db cannot be written",
    ),
    "another owner": (assign_to_other_executor, SINGLE_TARGET_ARGS, "defect D1 is claimed by session {b}"),
    "owner outside the fan-out": (assign_outside_team, FAN_OUT_ARGS, "defect D1 is claimed by session"),
    "another holder": (
        instruct_other_executor,
        SINGLE_TARGET_ARGS,
        "session {b} already holds instruction I1",
    ),
    "assign over a holder": (
        instruct_other_executor,
        f"{SINGLE_TARGET_ARGS} --assign",
        "`oko instructions retract I1`",
    ),
}


@pytest.fixture
def scenario(oko, team, judge):
    team.record_defect()
    with socket.socket() as bound_socket:
        yield SimpleNamespace(oko=oko, team=team, judge=judge, unheard=bound_socket)


def assert_no_key_is_pressed(scenario, arguments, code, cause):
    keys_before = scenario.team.read_keys()

    result = scenario.oko.run("sessions", "send", *shlex.split(arguments))

    assert (result.returncode, result.stdout) == (code, ""), result
    assert cause.format(a=scenario.team.a, b=scenario.team.b) in result.stderr
    assert scenario.team.read_keys() == keys_before


def test_a_usage_error_presses_no_key(scenario):
    for arguments, cause in USAGE_ERROR_CASES.values():
        assert_no_key_is_pressed(scenario, arguments, 2, cause)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(
            name, marks=[pytest.mark.linux] if SEND_REFUSAL_CASES[name][0] is simulate_full_disk else []
        )
        for name in SEND_REFUSAL_CASES
    ],
)
def test_a_refusal_of_the_whole_send_presses_no_key(scenario, case):
    set_up_scenario, arguments, cause = SEND_REFUSAL_CASES[case]
    set_up_scenario(scenario)

    assert_no_key_is_pressed(scenario, arguments, 1, cause)

    if "--assign" in arguments:
        assert scenario.oko.call("defects.show", id="D1")["owner"] is None


def end_agent(scenario):
    scenario.team.crash_agent("a", 3)


def open_dialog(scenario):
    scenario.team.send_text("a", "Go.\nask: true")
    scenario.oko.wait_for_state("a", "dialog")


def type_draft(scenario):
    scenario.oko.call("sessions.keys", id="a", keys=["x"])
    scenario.oko.wait_for_screen("a", "> x")


def create_external_executor(scenario, *, is_running=False, transcript=True):
    """Replaces executor `a` with a session that no broker terminal has run."""
    session = "11111111-2222-3333-4444-555555555555"
    path = scenario.oko.home / f".oko-demo/sessions/2026_{session}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    header = {"type": "session", "version": 3, "id": session, "cwd": str(scenario.oko.project)}
    path.write_text(json.dumps(header | {"timestamp": "2026-01-01T08:00:00Z"}) + "\n")
    scenario.oko.call("sessions.role_clear", id="a")
    scenario.oko.call("sessions.role_set", id=session, role="executor", supervisor="lead", by="operator")
    if is_running:
        scenario.terminal = master_fd, slave_fd = os.openpty()
        command = [*DemoDriver.command, "--session", session, "--transcript", path]
        process = subprocess.Popen(
            command, env=scenario.oko.env, cwd=scenario.oko.project, stdin=slave_fd, stdout=slave_fd
        )
        scenario.oko.register_for_cleanup({"pid": process.pid})
        output = os.read(master_fd, 1)
        os.write(master_fd, b"Hello\r")
        while b"agent: Done." not in output:
            output += os.read(master_fd, 4096)
    if not transcript:
        path.unlink()
        scenario.oko.get_output("down")


TARGET_REFUSAL_CASES = {
    "ended agent": (end_agent, "its agent has ended"),
    "missing terminal": (create_external_executor, "`oko sessions resume 11111111-"),
    "external process": (lambda scenario: create_external_executor(scenario, is_running=True), "outside Oko"),
    "absent scorecard session": (
        lambda scenario: create_external_executor(scenario, transcript=False),
        "absent from the scorecard",
    ),
    "unreadable transcript": (make_transcript_unreadable, "cannot be read: Is a directory"),
    "dialog": (open_dialog, "waiting on a permission dialog"),
    "draft": (type_draft, "someone's draft"),
}


@pytest.mark.parametrize("case", TARGET_REFUSAL_CASES)
def test_a_refused_target_receives_no_key_and_blocks_no_other_target(scenario, case):
    set_up_scenario, cause = TARGET_REFUSAL_CASES[case]
    set_up_scenario(scenario)

    result = scenario.oko.run("sessions", "send", *shlex.split(FAN_OUT_ARGS.replace("Go", "Proceed")))

    report = json.loads(result.stdout)
    (sent_row,), (failed_row,) = report["sent"], report["failed"]
    assert (result.returncode, sent_row["delivery"], failed_row["delivery"]) == (1, "submitted", "refused")
    assert result.stderr.startswith(f"completed {scenario.team.b} (b); failed: {failed_row['target']}")
    assert cause in failed_row["cause"]
    assert "Proceed" not in scenario.team.read_keys()["a"]
    defect = scenario.oko.call("defects.show", id="D1")
    assert {row["target"]: row["delivery"] for row in defect["interventions"]} == {
        scenario.team.b: "submitted",
        failed_row["target"]: "refused",
    }
    assert defect["holders"] == [scenario.team.b]


def test_a_message_without_return_is_reported_as_typed_and_the_assignment_persists(scenario):
    session = scenario.team.start_agent("c", supervisor="lead", args=["--fault=dialog-on-paste"])

    row = scenario.oko.send_expecting_failure("c", "Go", "--defect", "D1", "--assign")

    terminal = scenario.team.agents["c"]["id"]
    assert row["cause"].startswith(f"the text reached terminal {terminal} but Return was not pressed: ")
    assert "\r" not in scenario.team.read_keys()["c"]
    defect = scenario.oko.call("defects.show", id="D1")
    assert (defect["owner"], defect["holders"]) == (session, [])
    assert [
        (intervention["delivery"], intervention["cause"]) for intervention in defect["interventions"]
    ] == [("typed", row["cause"])]


@pytest.mark.linux
def test_a_message_delivered_on_a_full_disk_is_reported_as_sent_and_recorded_later(scenario):
    os.mkfifo(gate := scenario.oko.project / "return-gate")
    session = scenario.team.start_agent("c", supervisor="lead", args=["--fault=blocks-on-return"])
    send_process = scenario.oko.spawn("sessions", "send", "c", "--defect", "D1", "--submit", "--text", "Go")
    with open(gate, "w"):
        restore_limit = simulate_full_disk(scenario)
    stdout, stderr = send_process.communicate()

    report = json.loads(stdout)
    assert [row["delivery"] for row in report["sent"] + report["failed"]] == ["submitted"] * 2
    assert (send_process.returncode, report["failed"][0]["retry"]) == (1, None)
    assert stderr.startswith(f"completed {session}")
    assert "the text is submitted, but that could not be recorded" in stderr
    assert "oko.db cannot be written" in stderr
    restore_limit()
    scenario.oko.wait_for_delivery("M1", "submitted")
    assert [scenario.team.get_instruction("I1")["text"]] == scenario.oko.read_demo_texts(session)


def test_a_draft_is_typed_with_its_opening_and_records_no_instruction(scenario):
    (row,) = scenario.oko.get_json("sessions", "send", "a", "--defect", "D1", "--text", "Go")["sent"]

    assert (row["delivery"], row["standingTone"]["level"]) == ("drafted", "neutral")
    assert "Your standing is 0" in scenario.team.read_keys()["a"]
    assert "\r" not in scenario.team.read_keys()["a"]
    assert scenario.oko.call("instructions.list")["instructions"] == []
