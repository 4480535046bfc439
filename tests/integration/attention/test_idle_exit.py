"""An external session ends when the process that reported it exits while idle."""

import json
import subprocess
import time

from oko.core.agents import derive_agent_state
from oko.core.state_reports import ReportedStatus
from oko.core.terminals import AgentState
from tests.support.transcripts.readers import save_and_read_activity
from tests.support.transcripts.writers import ClaudeWriter, PiWriter


def list_states(oko):
    return [session["state"] for session in oko.get_json("sessions", "agents")["sessions"]]


def test_a_session_ends_when_claude_code_deletes_its_registry_entry(oko):
    writer = (
        ClaudeWriter(oko.home, now=time.time() - 60).add_user_message("Build.").add_answer("Done.").save()
    )
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        (entry_path := oko.home / f".claude/sessions/{process.pid}.json").parent.mkdir()
        entry = {"pid": process.pid, "sessionId": writer.session, "status": "idle"}
        entry_path.write_text(json.dumps(entry | {"statusUpdatedAt": int(writer.now * 1000)}))
        oko.get_output("up")
        oko.get_output("sessions", "attention")  # reads the entry
        assert list_states(oko) == ["idle"]

    entry_path.unlink()

    oko.wait_until(lambda: list_states(oko) == ["ended"], "the session to end")


def test_a_session_ends_without_a_service_although_its_report_precedes_its_last_turn(oko):
    started_at = time.time() - 600
    writer = PiWriter(oko.home, now=started_at + 300).add_user_message("Build.").add_answer("Done.").save()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        report = {"session": writer.session, "pid": process.pid, "updatedAt": started_at}
        oko.write(f"agent-state/{process.pid}-{writer.session}.json", report)
        assert list_states(oko) == ["idle"]

    assert list_states(oko) == ["ended"]


def test_a_session_that_continues_after_the_exit_was_detected_is_idle(create_session):
    writer = create_session().add_answer("Done.")
    status = ReportedStatus(ended_at=writer.now - 60, exit_detected_at=writer.now)
    assert derive_agent_state(save_and_read_activity(writer), None, status) is AgentState.ENDED

    writer.advance_clock(60).add_user_message("Go on.").add_answer("Done.")

    assert derive_agent_state(save_and_read_activity(writer), None, status) is AgentState.IDLE
