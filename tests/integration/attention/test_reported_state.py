"""State reports: the rules that use them, how they are read, and what survives a restart."""

import json
import os
import subprocess
import time

import pytest

from oko.core.screen_state import DialogKind
from oko.io.agent_state.commands import get_claude_output_time
from oko.io.agent_state.reader import StateReportReader
from oko.io.system.home import Home
from tests.support.attention.reported_state import (
    DIALOG_SIGN,
    STALL_SIGN,
    read_snapshot,
    write_registry_entry,
)
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter


@pytest.fixture
def process():
    """A live process that substitutes for an agent CLI."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process


def test_a_partial_entry_preserves_the_dialog_and_a_deleted_entry_closes_it(tmp_path, process, monkeypatch):
    monkeypatch.setattr("oko.io.agent_state.report_file._MAX_WRITE_SECONDS", 3600.0)
    reader = StateReportReader(Home(str(tmp_path)))
    path = write_registry_entry(tmp_path, process.pid, "s", "waiting", time.time())
    assert read_snapshot(reader, tmp_path).statuses["s"].dialog.kind is DialogKind.PERMISSION
    path.write_text("{")
    assert read_snapshot(reader, tmp_path).statuses["s"].dialog
    os.utime(path, (1, 1))
    assert list(read_snapshot(reader, tmp_path).errors) == [str(path)]
    path.unlink()
    snapshot = read_snapshot(reader, tmp_path)
    assert (snapshot.statuses["s"].dialog, snapshot.statuses["s"].is_running) == (None, False)
    assert snapshot.errors == {}


def test_a_claude_that_exited_with_no_record_has_ended_with_no_service(oko):
    ClaudeWriter(oko.home, now=time.time() - 60).add_user_message("Go.").add_answer("Done.").save()
    (oko.home / ".claude/sessions").mkdir()

    assert [session["state"] for session in oko.get_json("sessions", "agents")["sessions"]] == ["ended"]


def test_an_entry_with_a_reused_or_foreign_pid_or_no_status_is_ignored(tmp_path, process):
    os.utime(write_registry_entry(tmp_path, process.pid, "reused", "waiting", 1), (1, 1))
    write_registry_entry(tmp_path, 2**30, "foreign", "waiting", 1, pidDomain="linux:0:pid:[1]")
    write_registry_entry(tmp_path, 2**30 + 1, "old version", None, 1)
    write_registry_entry(tmp_path, 2**30 + 2, "dead", "waiting", 1)
    statuses = read_snapshot(StateReportReader(Home(str(tmp_path))), tmp_path).statuses
    assert {session: (status.dialog, status.is_running) for session, status in statuses.items()} == {
        "dead": (None, False)
    }


def test_output_of_an_earlier_background_command_is_not_attributed_to_the_call(tmp_path):
    (output := tmp_path / "tasks/b1.output").parent.mkdir()
    since_timestamp = time.time() - 1
    with output.open("w") as file, subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file):
        assert get_claude_output_time(os.getpid(), since_timestamp, 1) == 0
        print("listening", file=file, flush=True)
        assert get_claude_output_time(os.getpid(), since_timestamp, 1) == output.stat().st_mtime
        assert get_claude_output_time(os.getpid(), time.time() + 1, 1) == 0


def test_dialog_time_is_excluded_from_the_norm_after_a_restart(oko, process):
    writer = (
        ClaudeWriter(oko.home, now=time.time() - 1800)
        .add_user_message("Build.")
        .add_tool_call("a", "make")
        .save()
    )
    write_registry_entry(oko.home, process.pid, writer.session, "waiting", writer.now)
    oko.get_output("up")
    oko.wait_for_sign(writer.session, DIALOG_SIGN)
    write_registry_entry(oko.home, process.pid, writer.session, "busy", writer.advance_clock(900).now)
    writer.advance_clock(69).add_tool_result("a", "").add_tool_call("b", "make").save()
    oko.wait_until(
        lambda: "call (70 s)" in oko.get_signs(writer.session).get(STALL_SIGN, {}).get("evidence", "")
    )

    oko.get_output("down")
    oko.get_output("up")

    assert "call (70 s)" in oko.wait_for_sign(writer.session, STALL_SIGN)["evidence"]


def test_a_long_open_dialog_is_still_listed_and_ranked(oko, process):
    writer = (
        ClaudeWriter(oko.home, now=time.time() - 3 * 86400)
        .add_user_message("Build.")
        .add_tool_call("a", "make")
        .save()
    )
    os.utime(writer.path, (writer.now, writer.now))
    write_registry_entry(oko.home, process.pid, writer.session, "waiting", writer.now)
    assert [session["state"] for session in oko.get_json("sessions", "agents")["sessions"]] == ["dialog"]
    assert "open for 3 d" in oko.get_output("sessions", "attention")


def test_an_unreadable_state_report_is_listed_as_unread(oko):
    os.utime(path := oko.write("agent-state/1-s.json", {"version": 2}), (1, 1))
    (read_error,) = oko.get_json("sessions", "policy", "run")["unread"]
    assert (str(path) in read_error.values(), "$.version" in read_error["cause"]) == (True, True)


@pytest.mark.parametrize(("reviewer", "dialog_count"), [("user", 1), ("auto_review", 0)])
def test_the_codex_hook_records_only_a_request_that_prompts_the_user(oko, reviewer, dialog_count):
    writer = CodexWriter(oko.home).record("turn_context", approvals_reviewer=reviewer).save()
    event = {"hook_event_name": "PermissionRequest", "tool_name": "Bash", "tool_input": {"command": "make"}}
    event |= {"session_id": writer.session, "transcript_path": str(writer.path)}

    assert oko.get_output("hooks", "run", "--harness=codex", "--report-state", input=json.dumps(event)) == ""

    (path,) = oko.state.glob("agent-state/*")
    assert (len(json.loads(path.read_text())["dialogs"]), path.stat().st_mode & 0o777) == (
        dialog_count,
        0o600,
    )


@pytest.mark.parametrize("event", ["", "[1]", '{"session_id": "../x"}'])
def test_the_codex_hook_reports_invalid_input_and_exits_zero(oko, event):
    result = oko.run("hooks", "run", "--harness=codex", "--report-state", input=event)
    assert (result.returncode, result.stdout, "session_id" in result.stderr) == (0, "", True)


def test_doctor_reports_an_install_without_state_reports_and_install_upgrades_it(oko):
    oko.get_output("hooks", "install")
    codex_hooks_path, pi_extension_path = (
        oko.home / ".codex/hooks.json",
        oko.home / ".pi/agent/extensions/oko-rules.js",
    )
    installed_contents = json.loads(codex_hooks_path.read_text()), pi_extension_path.read_text()
    rules_hooks = {
        event: installed_contents[0]["hooks"][event][:1] for event in ("SessionStart", "SubagentStart")
    }
    codex_hooks_path.write_text(json.dumps({"hooks": rules_hooks}))
    pi_extension_path.write_text(installed_contents[1].replace("  reportState(pi);\n", ""))
    assert oko.run("doctor").stdout.count("is outdated") == 2

    oko.get_output("hooks", "install")

    assert (json.loads(codex_hooks_path.read_text()), pi_extension_path.read_text()) == installed_contents
    trust_config = f'[hooks.state."{codex_hooks_path}:session_start:0:0"]\ntrusted_hash = "sha256:0"\n'
    codex_hooks_path.with_name("config.toml").write_text(trust_config)
    doctor_output = oko.run("doctor").stdout
    assert ("is outdated" in doctor_output, "Hooks need review" in doctor_output) == (False, True)
    oko.get_output("hooks", "uninstall")
    assert (codex_hooks_path.exists(), pi_extension_path.exists()) == (False, False)
