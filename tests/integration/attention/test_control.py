"""The control pass, `work progress` and `reflection report`."""

import re
import shlex

import pytest

from tests.support.attention.control import (
    enable_control,
    list_planned_steps,
    list_submitted_records,
    wait_until_typed,
)
from tests.support.attention.signs import write_call, write_commit
from tests.support.pty_terminal import PtyTerminal
from tests.support.service.session_permissions import run_agent_commands


def test_control_types_no_text_until_enabled_and_sends_one_handover_per_launch(oko):
    team = oko.start_team("a")
    supervisor, executor = team["lead"]["session"], team["a"]["session"]
    oko.send("a", "First.\nrun: true", "--defect", "new")
    oko.get_output("defects", "close", "D1")
    assert "it would type" in oko.get_output("sessions", "control", "run", "--dry-run")
    assert oko.read_demo_texts(supervisor) == []

    enable_control(oko, settleSeconds=0.1, mostInARow=0)
    wait_until_typed(oko, "handover")
    for text in ("Second.", "Third."):
        oko.wait_for_state("a", "idle")
        oko.send("a", text, "--defect", "new")

    (handover,) = oko.read_demo_texts(supervisor)
    assert handover == oko.get_json("sessions", "handover", "lead")["text"]
    assert handover.startswith("Oko: `oko sessions attention`")
    assert "no code edits, builds, tests or commits" in handover
    assert f"Your executors: a ({executor})." in handover
    first_paragraphs, second_paragraphs, third_paragraphs = (
        text.split("\n\n") for text in oko.read_demo_texts(executor)
    )
    assert (len(first_paragraphs), len(third_paragraphs)) == (2, 2)
    assert [second_paragraphs[0], second_paragraphs[2]] == [third_paragraphs[0], "Second."]
    assert f"lead ({supervisor}) supervises you" in second_paragraphs[1]
    assert oko.get_json("sessions", "messages", "lead", "--kind", "user")["messages"][0]["from"] == "oko"
    oko.get_output("down")
    oko.get_output("up")
    oko.wait_for_state("lead", "idle")
    assert "handover" not in dict(list_planned_steps(oko))
    oko.get_output("sessions", "end", "lead")
    oko.register_for_cleanup(oko.get_json("sessions", "resume", "lead"))
    oko.wait_until(lambda: len(oko.read_demo_texts(supervisor)) == 2)


def test_every_command_of_a_handover_runs_as_printed(oko):
    oko.start("lead", "--role", "supervisor")

    def run_handover_commands(name, *flags):
        commands = re.findall("`oko (.*?)`", oko.get_json("sessions", "handover", name)["text"])
        script = "".join(
            f"oko {command} >/dev/null || echo {shlex.quote(command)} failed\n" for command in commands
        )
        (oko.project / "all.sh").write_text(f"{script}echo {len(commands)} ran")
        oko.send(name, "run: sh all.sh", *flags)
        oko.get_output("sessions", "wait", name, "--until", "idle")
        return oko.get_json("sessions", "messages", name, "--kind", "tool_result")["messages"][-1][
            "text"
        ].strip()

    assert run_handover_commands("lead") == "6 ran"
    assert run_handover_commands("executor-1", "--defect", "D1") == "3 ran"


@pytest.mark.parametrize("blocking_state", ["dialog", "draft", "busy", "interrupted", "attached"])
def test_control_types_only_to_an_idle_agent_without_viewers(oko, blocking_state):
    session = oko.start("lead", "--role", "supervisor")["session"]
    if blocking_state == "draft":
        oko.get_output("sessions", "send", "lead", "--text", "half a thought")
    elif blocking_state == "attached":
        pty_terminal = PtyTerminal.run_oko(oko, "sessions", "attach", "lead")
        oko.wait_until(lambda: oko.get_terminal("lead")["viewers"])
    else:
        oko.send("lead", "ask: true" if blocking_state == "dialog" else "run: sleep 600")
        oko.wait_for_state("lead", "dialog" if blocking_state == "dialog" else "working")
    if blocking_state == "interrupted":
        oko.get_output("sessions", "interrupt", "lead")
    texts_before = oko.read_demo_texts(session)

    (step,) = oko.get_json("sessions", "control", "run")["steps"]

    assert blocking_state in step["withheld"]
    assert (oko.read_demo_texts(session), oko.get_terminal("lead")["held"]) == (texts_before, 0)
    if blocking_state == "attached":
        pty_terminal.__exit__()


def test_two_agents_cannot_trigger_each_other_indefinitely(oko):
    reminder_script = "run: oko sessions send a --defect D1 --submit --text Again"
    supervisor = oko.start("lead", "--role", "supervisor", args=("--does", reminder_script))["session"]
    oko.start("a", "--supervisor", "lead")
    oko.get_output("defects", "record", "--title", "Parser")
    enable_control(oko, mostInARow=2)

    oko.wait_until(
        lambda: any(
            "no commit or finished defect followed" in (reason or "") for _, reason in list_planned_steps(oko)
        )
    )

    stop_records = [
        record
        for record in list_submitted_records(oko, "continuation")
        if any("stopped" in trigger["sign"] for trigger in record["causes"])
    ]
    assert len(stop_records) == 2
    heading, *ranking_lines = oko.read_demo_texts(supervisor)[1].split("\n")
    assert heading.startswith("Needing attention")
    assert any(line.startswith("     action: ") and "oko sessions send a" in line for line in ranking_lines)


def test_a_working_executor_triggers_no_continuation_and_continuations_are_rate_limited(oko):
    oko.start_team("a", "b")
    oko.send("a", "Long.\nrun: sleep 600", "--defect", "new")
    enable_control(oko, backOffSeconds=3600, mostAnHour=3)
    wait_until_typed(oko, "handover")
    assert list_planned_steps(oko) == []

    oko.send("b", "Short.", "--defect", "new")
    wait_until_typed(oko, "continuation")
    oko.send("b", "More.", "--defect", "D2")

    oko.wait_until(lambda: any("backs off" in (reason or "") for _, reason in list_planned_steps(oko)))
    enable_control(oko, mostAnHour=2)
    assert "which is the cap" in list_planned_steps(oko)[0][1]
    assert len(list_submitted_records(oko, "continuation")) == 1


def test_a_supervisor_that_stops_with_open_work_is_continued_once(oko):
    oko.start("lead", "--role", "supervisor")
    oko.get_output("defects", "record", "--title", "Release")
    oko.get_output("defects", "assign", "D1", "--owner", "lead")
    enable_control(oko)
    wait_until_typed(oko, "continuation")
    oko.get_output("sessions", "wait", "lead", "--until", "idle")
    oko.wait_for_sign("lead", "stopped with open work")
    assert list_planned_steps(oko) == []


@pytest.mark.parametrize("is_expected", [False, True])
def test_an_agent_is_continued_after_its_usage_limit_only_if_configured(oko, is_expected):
    oko.write("config.toml", "continueAfterUsageLimit = true" if is_expected else "")
    session = oko.start_team("a")["a"]["session"]
    enable_control(oko)
    oko.send("a", "fail: You have hit your usage limit. Try again in 1 second.", "--defect", "new")
    if is_expected:
        wait_until_typed(oko, "usage reset")
        assert "usage limit has reset" in oko.read_demo_texts(session)[-1]
    else:
        oko.wait_until(
            lambda: "was reset" in oko.get_signs("a").get("provider failure", {}).get("evidence", "")
        )
        assert ("usage reset" in dict(list_planned_steps(oko)), len(oko.read_demo_texts(session))) == (
            False,
            1,
        )


def test_a_session_cannot_change_control_snooze_or_record_a_blocker_for_another_session(oko):
    oko.start("me", "--role", "supervisor")
    oko.start("other")
    forbidden_commands = [
        *(f"sessions control {verb}" for verb in ("on", "off", "run")),
        "sessions attention snooze other --for 1h",
        "blockers record --session other --item x",
    ]
    allowed_commands = [
        "sessions control show",
        "sessions handover me",
        "work progress",
        "reflection report",
        "waits list",
    ]

    results = run_agent_commands(
        oko, forbidden_commands + allowed_commands, lambda command: oko.send("me", f"run: {command}")
    )

    assert [
        arguments
        for arguments in forbidden_commands
        if results[arguments][0] != 1 or "may not" not in results[arguments][1]
    ] == []
    assert [results[arguments] for arguments in allowed_commands if results[arguments][0]] == []
    assert not oko.get_json("sessions", "control", "show")["on"]


def test_progress_measures_the_repair_norm_in_working_time(oko, create_session):
    writer = write_commit(create_session(oko.home, 9000))
    for seconds in (100, 200, 300, 400, 500):
        write_commit(
            write_call(
                writer.add_answer("Done.").advance_clock(600).add_user_message("Next."),
                f"make {seconds}",
                seconds=seconds,
            )
        )
    oko.get_output("defects", "record", "--title", "Parser")
    oko.get_output("defects", "assign", "D1", "--owner", writer.save().session)

    progress = oko.get_json("work", "progress")

    for row in (progress["machine"], *progress["models"], *progress["sessions"]):
        assert (row["commits"], row["claims"], row["samples"]) == (6, 1, 5)
        assert 500 < row["repairNormSeconds"] < 525
    assert re.search(r"model-1 +1 +6 +1 +5 +8 min", oko.get_output("work", "progress"))


def test_reflection_uses_the_role_at_the_time_of_each_event(oko):
    oko.start_team("a")
    oko.start("next", "--role", "supervisor")
    commit_step = (
        "run: git init -q . && git -c user.name=A -c user.email=a@example.org commit --allow-empty -m"
    )

    def create_commit(name, *flags):
        oko.send("a", f"{commit_step} {name}", *flags)
        oko.get_output("sessions", "wait", "a", "--until", "idle")

    for name in ("one", "two"):
        create_commit(name, "--defect", "new")
        oko.wait_for_sign("a", "stopped with open work")
    oko.get_output("instructions", "settle", "I1", "--as", "ignored")
    oko.get_output("instructions", "settle", "I2", "--as", "acted")
    oko.get_output("defects", "close", "D1")
    oko.get_output("sessions", "role", "set", "a", "executor", "--supervisor", "next", "--by", "operator")
    create_commit("three", "--defect", "new")
    oko.get_output("sessions", "role", "clear", "a")
    create_commit("four")

    report = oko.get_json("reflection", "report")

    supervisor_by_name = {supervisor["name"]: supervisor for supervisor in report["supervisors"]}
    rows = (supervisor_by_name["lead"], supervisor_by_name["next"], report["unattributed"])
    assert [(row["commits"], row["instructions"], row["actedRate"]) for row in rows] == [
        (2, 2, 0.5),
        (1, 1, None),
        (1, 0, None),
    ]
    assert supervisor_by_name["lead"]["signs"]["stopped with open work"] == 2
    assert "acted rate: 50%" in oko.get_output("reflection", "report", "--supervisor", "lead")
