"""Background tasks and timers, during which an idle session has not stopped."""

import pytest

from oko.core.entries import TranscriptSource
from oko.io.transcripts.replies import ReplyReader
from tests.support.attention.signs import OPEN_WORK, PROSE_SIGN, STOPPED_SIGN, get_sign_evidence
from tests.support.transcripts.readers import save_and_read_activity
from tests.support.transcripts.writers import ClaudeWriter, OmpWriter

STOP_SIGNS = {STOPPED_SIGN, PROSE_SIGN}


@pytest.fixture
def claude(tmp_path):
    return ClaudeWriter(tmp_path).add_user_message("go")


def call_tool(claude, tool, **result):
    claude.add_assistant_record({"type": "tool_use", "id": "c", "name": tool, "input": {}}, "tool_use")
    return claude.add_tool_result("c", "ok", **result).add_answer("Waiting.")


def add_task_notification(claude, body):
    text = f"<task-notification>\n<task-id>t1</task-id>\n{body}\n</task-notification>"
    return claude.add_user_record(text, origin={"kind": "task-notification"}).add_answer("Seen.")


def get_signs(writer, elapsed_seconds):
    return set(get_sign_evidence(writer, elapsed_seconds, **OPEN_WORK))


def test_a_monitor_suppresses_stop_signs_until_its_timeout(claude):
    call_tool(claude, "Monitor", taskId="t1", timeoutMs=600_000)
    add_task_notification(claude, "<event>HTTP <status>200</status></event>")

    assert (get_signs(claude, 500), get_signs(claude, 700)) == (set(), STOP_SIGNS)


@pytest.mark.parametrize("timeout_ms", [600_000, 0])
@pytest.mark.parametrize(
    "end_monitor",
    [
        lambda claude: add_task_notification(claude, "<status>completed</status>\n<event>last line</event>"),
        lambda claude: add_task_notification(claude, "<event>[Monitor stopped]</event>"),
        lambda claude: call_tool(claude, "TaskStop", task_id="t1"),
    ],
)
def test_an_ended_monitor_does_not_suppress_stop_signs(claude, timeout_ms, end_monitor):
    add_task_notification(
        call_tool(claude, "Monitor", taskId="t1", timeoutMs=timeout_ms), "<event>first line</event>"
    )
    assert get_signs(claude, 5) == set()

    assert get_signs(end_monitor(claude), 5) == STOP_SIGNS


@pytest.mark.parametrize(
    ("tool", "due_key", "cancel_result"),
    [
        ("ScheduleWakeup", "scheduledFor", {"scheduledFor": 0, "stopped": True}),
        ("CronCreate", "nextFireAt", {"id": "job"}),
    ],
)
def test_a_timer_suppresses_stop_signs_until_overdue_or_cancelled(claude, tool, due_key, cancel_result):
    call_tool(claude, tool, id="job", **{due_key: (claude.now + 900) * 1000})
    assert (get_signs(claude, 800), get_signs(claude, 1000)) == (set(), STOP_SIGNS)

    assert get_signs(call_tool(claude, "Cancel", **cancel_result), 5) == STOP_SIGNS


def test_a_timer_for_the_next_day_does_not_suppress_stop_signs(claude):
    call_tool(claude, "CronCreate", id="job", nextFireAt=(claude.now + 86400) * 1000)

    assert get_signs(claude, 5) == STOP_SIGNS


@pytest.mark.parametrize(
    ("tool", "result"),
    [
        ("Workflow", {"status": "async_launched", "taskId": "t1"}),
        ("Agent", {"status": "async_launched", "agentId": "t1"}),
        ("Agent", {"status": "remote_launched", "taskId": "t1"}),
        ("SendMessage", {"resumedAgentId": "t1"}),
    ],
)
def test_a_delegated_task_is_background_work_until_its_notification(claude, tool, result):
    assert [
        task.purpose for task in save_and_read_activity(call_tool(claude, tool, **result)).background
    ] == ["delegate"]
    assert (
        save_and_read_activity(add_task_notification(claude, "<status>completed</status>")).background == ()
    )


def test_each_job_of_an_omp_task_call_is_background_work(tmp_path):
    omp = OmpWriter(tmp_path).add_user_message("go").add_tool_call("c", "delegate")
    omp.add_tool_result("c", "started", **{"async": {"state": "running", "jobId": "a", "jobIds": ["a", "b"]}})
    assert len(save_and_read_activity(omp.finish_background("a")).background) == 1

    result = {"details": {"async": {"state": "cancelled", "jobId": "b"}}}
    assert (
        save_and_read_activity(
            omp.record("custom", customType="job_result", data={"result": result})
        ).background
        == ()
    )


def test_a_scheduled_omp_prompt_suppresses_stop_signs_until_cancelled(tmp_path):
    omp = OmpWriter(tmp_path).add_user_message("go").add_answer("Later.")
    omp.record(
        "custom", customType="scheduled_prompts", data={"prompts": [{"dueAt": (omp.now + 900) * 1000}]}
    )
    assert get_signs(omp, 800) == set()

    assert (
        get_signs(omp.record("custom", customType="scheduled_prompts", data={"prompts": []}), 5) == STOP_SIGNS
    )


def read_reply(writer):
    source = TranscriptSource(str(writer.save().path), writer.harness, writer.session)
    reply = ReplyReader(1).read_new_events([source]).reply
    return reply.text, reply.is_waiting_for_tasks


@pytest.mark.parametrize(
    ("tool", "due_key", "fire_fields"),
    [
        ("ScheduleWakeup", "scheduledFor", {"taskKind": "loop"}),
        ("CronCreate", "nextFireAt", {"taskId": "job"}),
    ],
)
def test_a_reply_is_read_from_the_turn_that_its_timer_starts(claude, tool, due_key, fire_fields):
    call_tool(claude, tool, id="job", **{due_key: (claude.now + 900) * 1000})
    claude.add_user_message("Something else.").add_answer("Unrelated.")
    claude.record("system", subtype="scheduled_task_fire", content="Resumed", taskId="other")
    assert read_reply(claude.add_answer("Another job's.")) == ("Waiting.", True)

    claude.advance_clock(900).record(
        "system", subtype="scheduled_task_fire", content="Resumed", **fire_fields
    )
    claude.add_user_record("check again", isMeta=True).add_answer("It passed.")

    assert read_reply(claude) == ("It passed.", False)


def test_a_reply_does_not_await_a_timer_for_the_next_day(claude):
    call_tool(claude, "CronCreate", id="job", nextFireAt=(claude.now + 86400) * 1000)

    assert read_reply(claude) == ("Waiting.", False)


def test_a_reply_does_not_await_a_prompt_that_the_user_scheduled(tmp_path):
    omp = OmpWriter(tmp_path).add_user_message("go").add_tool_call("c", "ls").add_tool_result("c", "")
    omp.record(
        "custom", customType="scheduled_prompts", data={"prompts": [{"dueAt": (omp.now + 900) * 1000}]}
    )

    assert read_reply(omp.add_answer("Done.")) == ("Done.", False)
