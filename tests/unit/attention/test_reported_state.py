"""State reports: the rules that use them, how they are read, and what survives a restart."""

import fcntl
import json
import os
import subprocess
import sys
import time

import pytest

from oko.actors.attention.clock_tracker import ClockTracker
from oko.core.agents import derive_agent_state
from oko.core.attention.norms import collect_samples
from oko.core.screen_state import Dialog, DialogKind
from oko.core.state_reports import DialogOrigin, ReportedDialog, ReportedStatus
from oko.core.terminals import AgentState
from oko.harness.codex.state_report import CommandProcess, find_close_time, match_commands
from oko.io.agent_state.hook_events import record_event
from oko.io.agent_state.reader import StateReportReader
from oko.io.agent_state.unreported_exits import ExitDetector
from oko.io.agent_state.unstarted_calls import UnstartedCallDetector
from oko.io.system.home import Home
from tests.support.attention.reported_state import (
    DIALOG_SIGN,
    STALL_SIGN,
    read_snapshot,
    write_registry_entry,
)
from tests.support.attention.signs import (
    build_terminal_status,
    evaluate_session,
    get_sign_evidence,
    write_call,
)
from tests.support.transcripts.readers import save_and_read_activity
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter

EDIT_CALL = {"type": "tool_use", "id": "e", "name": "Edit", "input": {"file_path": "a.py"}}


def build_codex_dialog(dialog_id, command, opened_at):
    origin = DialogOrigin(thread="t", tool="Bash", transcript="", transcript_offset=0)
    return ReportedDialog(
        id=dialog_id, kind=DialogKind.PERMISSION, text=command, opened_at=opened_at, origin=origin
    )


def test_a_reported_dialog_is_not_a_stall_and_the_call_is_timed_from_its_close(create_session):
    writer = create_session().add_tool_call("c", "rm -rf build")
    dialog_status = ReportedStatus(dialog=Dialog(DialogKind.PERMISSION, ""), dialog_changed_at=writer.now)
    (sign,) = evaluate_session(writer, 600, reported_status=dialog_status).signs
    assert (sign.sign, sign.command) == (DIALOG_SIGN, "oko sessions messages a --last 1")
    assert "a permission dialog, open for 10 min" in sign.evidence
    answered_status = ReportedStatus(dialog_changed_at=writer.now + 600)
    assert get_sign_evidence(writer, 659, reported_status=answered_status) == {}
    assert "has run for 61 s" in get_sign_evidence(writer, 661, reported_status=answered_status)[STALL_SIGN]


def test_a_session_with_reported_dialogs_uses_the_default_floor_and_contributes_to_norms(tmp_path):
    writer = (
        ClaudeWriter(tmp_path)
        .add_user_message("Fix.")
        .add_assistant_record(EDIT_CALL, "tool_use")
        .advance_clock(20)
        .add_tool_result("e", "Updated")
    )
    observed_since = write_call(writer, "make", seconds=899).now
    write_call(writer, "make", seconds=29).add_tool_call("c", "make")
    assert get_sign_evidence(writer, 61) == {}
    status = ReportedStatus(observed_since=observed_since)
    assert (
        "the minimum threshold of 60 s" in get_sign_evidence(writer, 61, reported_status=status)[STALL_SIGN]
    )
    assert collect_samples(save_and_read_activity(writer), (), 0, (), observed_since).calls[
        "Bash make"
    ] == pytest.approx(30)


@pytest.mark.parametrize("source", ["terminal", "reported_status"])
def test_a_call_with_growing_output_stalls_at_the_ceiling_or_after_its_output_stops(create_session, source):
    writer = create_session().add_tool_call("c", "make")

    def get_stall(run_seconds, output_delay_seconds):
        output_at = writer.now + output_delay_seconds
        status = {
            "terminal": build_terminal_status(AgentState.WORKING, call_output_at=output_at),
            "reported_status": ReportedStatus(call_output_at=output_at),
        }
        return get_sign_evidence(writer, run_seconds, **{source: status[source]}).get(STALL_SIGN)

    assert get_stall(3599, 3590) is None
    assert "past the maximum threshold of 60 min; its output last grew 11 s ago" in get_stall(3601, 3590)
    assert get_stall(159, 100) is None
    assert "its output last grew 61 s ago" in get_stall(161, 100)
    assert "output" not in get_stall(61, -0.5)  # output before the call's start belongs to an earlier call


def test_a_process_that_exits_during_a_turn_ends_the_session_until_it_is_resumed(create_session):
    writer = create_session().add_tool_call("c", "make")
    exited_status = ReportedStatus(ended_at=writer.now)
    assert derive_agent_state(save_and_read_activity(writer), None, exited_status) is AgentState.ENDED
    assert (
        derive_agent_state(
            save_and_read_activity(writer.advance_clock(60).add_user_message("Go on.")), None, exited_status
        )
        is AgentState.WORKING
    )


def test_a_codex_dialog_closes_with_its_own_call_and_not_with_a_parallel_call(tmp_path):
    writer = CodexWriter(tmp_path).add_user_message("Before.").add_tool_call("old", "make").interrupt()
    writer.add_user_message("Go.").add_tool_call("a", "ls").add_tool_call("b", "make")
    dialog = build_codex_dialog("d", "make", writer.now)
    lines = [b'partial line"}', *writer.add_tool_result("a", "").drain_buffer().splitlines()]
    assert find_close_time(dialog, lines) is None
    assert dialog.opened_at < find_close_time(
        dialog, lines + writer.add_tool_result("b", "").drain_buffer().splitlines()
    )
    assert find_close_time(dialog, lines + writer.interrupt().drain_buffer().splitlines()) == writer.now


@pytest.mark.parametrize(
    ("started_at", "thread", "argv", "expected"),
    [
        (100.1, "t", ["bash", "-c", "git push"], ["second"]),
        (100.1, "t", ["python", "/bin/pytest"], ["first"]),
        (100.1, "t", ["rg", "parser"], []),
        (105.0, "t", ["node", "renamed.js"], ["first"]),
        (105.0, "t", ["git", "push"], ["second"]),
        (105.0, "other", ["git", "push"], []),
        (99.0, "t", ["git", "push"], []),
    ],
)
def test_a_command_that_starts_closes_at_most_one_codex_dialog(started_at, thread, argv, expected):
    dialogs = [
        build_codex_dialog("first", "cd a && pytest", 100),
        build_codex_dialog("second", "git push", 100),
    ]
    assert list(match_commands(dialogs, [CommandProcess(7, started_at, thread, argv)])) == expected


def test_a_call_that_may_include_an_unseen_dialog_delays_no_stall_of_an_observed_agent(create_session):
    unobserved_writer = write_call(create_session(), "git push", seconds=1800)
    writer, terminal = (
        create_session().add_tool_call("c", "git push"),
        build_terminal_status(AgentState.WORKING),
    )

    evidence = get_sign_evidence(writer, 61, [unobserved_writer], terminal=terminal)[STALL_SIGN]

    assert "has run for 61 s, past the minimum threshold of 60 s" in evidence
    assert "not measured yet" in evidence
    assert get_sign_evidence(writer, 61, [unobserved_writer]) == {}


def test_an_observed_call_sets_the_norm_of_an_observed_agent(create_session):
    writer = write_call(create_session(), "make", seconds=299).add_tool_call("c", "make")
    terminal = build_terminal_status(AgentState.WORKING)

    assert get_sign_evidence(writer, 290, terminal=terminal) == {}
    assert "past the longest completed" in get_sign_evidence(writer, 310, terminal=terminal)[STALL_SIGN]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc/locks")
def test_a_codex_shell_call_without_a_process_is_a_dialog_while_its_session_is_locked(tmp_path):
    writer = CodexWriter(tmp_path, now=time.time() - 100).add_user_message("Go.").add_tool_call("c", "make")
    activity, call_detector = save_and_read_activity(writer), UnstartedCallDetector()

    def infer_status(seconds):
        return call_detector.infer_statuses([activity], writer.now + seconds).get(writer.session)

    (lock_path := tmp_path / f".codex/thread-writer-locks/{writer.session}.lock").parent.mkdir()
    with lock_path.open("w") as lock_file:
        assert infer_status(100) is None
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        assert infer_status(30) is None
        evidence = get_sign_evidence(writer, 100, reported_status=infer_status(100))
        assert list(evidence) == [DIALOG_SIGN]
        assert "started no command for 100 s, which indicates a permission dialog" in evidence[DIALOG_SIGN]

        env = {"CODEX_THREAD_ID": writer.session, "CODEX_TOOL_CALL_ID": "c"}
        with subprocess.Popen(
            ["/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
        ) as command:
            os.write(command.stdin.fileno(), b"x")
            command.stdout.read(1)  # its environment is readable once it runs
            assert infer_status(110) is None
        assert infer_status(112) is None  # the result may not have been read yet


@pytest.mark.parametrize(
    ("tool", "tool_input", "expected"),
    [
        ("Bash", {"command": "make"}, "reports a permission dialog, open for"),
        ("Bash", {"command": "make", "description": "network-access a.test"}, "would not report an approval"),
        ("mcp__docs__search", {}, "would not report an approval"),
    ],
    ids=["command", "network", "mcp"],
)
def test_a_codex_dialog_is_not_reported_open_if_an_approval_would_be_unseen(
    tmp_path, tool, tool_input, expected
):
    writer = CodexWriter(tmp_path).add_user_message("Go.").add_tool_call("c", "make").save()
    event = {"hook_event_name": "PermissionRequest", "tool_name": tool, "tool_input": tool_input}
    home = Home(str(tmp_path))
    record_event(home, "codex", event | {"session_id": writer.session, "transcript_path": str(writer.path)})

    status = read_snapshot(StateReportReader(home), tmp_path).statuses[writer.session]

    assert expected in get_sign_evidence(writer, reported_status=status)[DIALOG_SIGN]


def test_only_old_reports_of_exited_processes_are_deleted(tmp_path):
    (directory := tmp_path / ".oko/agent-state").mkdir(parents=True)
    for session in ("old", "new"):
        report = {"session": session, "pid": 2**30, "updatedAt": 1}
        (directory / f"{2**30}-{session}.json").write_text(json.dumps(report))
    registry_entry = write_registry_entry(tmp_path, 2**30, "claude", "idle", 1)
    for path in (registry_entry, directory / f"{2**30}-old.json"):
        os.utime(path, (1, 1))
    read_snapshot(reader := StateReportReader(Home(str(tmp_path))), tmp_path)

    reader.delete_expired_reports()

    assert ([listed_path.name for listed_path in directory.iterdir()], registry_entry.exists()) == (
        [f"{2**30}-new.json"],
        True,
    )


def test_a_dialog_that_closed_during_a_restart_is_a_pause_until_the_restart(tmp_path):
    os.mkdir((home := Home(str(tmp_path))).directory)
    (old_tracker := ClockTracker(home)).record_dialog("a", True, opened_at := time.time() - 600)
    old_tracker.save_dialogs()

    (new_tracker := ClockTracker(home)).record_dialog("a", False, 0.0)

    ((start, end),) = new_tracker.get_pauses("a")
    assert (start, end >= opened_at + 600) == (opened_at, True)


def test_a_claude_session_that_no_process_reports_or_may_run_has_ended(tmp_path):
    writer = ClaudeWriter(tmp_path, cwd=str(tmp_path)).add_user_message("Go.").add_answer("Done.")
    activity, reader = save_and_read_activity(writer), StateReportReader(Home(str(tmp_path)))

    def derive_state():
        registries, snapshot = [str(tmp_path / ".claude/sessions")], read_snapshot(reader, tmp_path)
        statuses = ExitDetector().infer_statuses([activity], registries, snapshot, writer.now + 60)
        return derive_agent_state(activity, None, statuses.get(writer.session))

    assert derive_state() is AgentState.IDLE  # no version that keeps reports has run here
    path = write_registry_entry(tmp_path, 2**30, writer.session, "idle", 1, pidDomain="linux:other:pid:[1]")
    assert derive_state() is AgentState.IDLE

    path.unlink()
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["claude"], executable="/bin/sh", cwd=tmp_path, env={}, **streams) as process:
        os.write(process.stdin.fileno(), b"echo\n")
        process.stdout.readline()
        assert derive_state() is AgentState.IDLE
    assert derive_state() is AgentState.ENDED
