"""Resource exhaustion, kills and clock changes yield a correct result or a refusal with the cause."""

import os
import random
import resource
import shutil
import time

import psutil
import pytest

from tests.support.transcripts.readers import (
    get_recent_timestamp,
    kill_process_and_workers,
    list_agents_by_session,
    read_next_text,
    save_and_read_activity,
    search_match_texts,
    write_search_corpus,
)
from tests.support.transcripts.writers import WRITER_CLASSES, ClaudeWriter, PiWriter

SECONDS_PER_DAY = 86400
# inotify limits are system-wide, so this simulates the errors returned when they are exceeded.
FAILING_CALL_TEMPLATE = """
import ctypes, errno

def refuse(*_):
    ctypes.set_errno(errno.{error})
    return -1

ctypes.CDLL.{call} = refuse
"""


@pytest.mark.parametrize(("call", "error"), [("inotify_init1", "EMFILE"), ("inotify_add_watch", "ENOSPC")])
@pytest.mark.linux
def test_without_file_events_a_send_is_confirmed_and_sessions_are_followed(oko, tmp_path, call, error):
    (tmp_path / "sitecustomize.py").write_text(FAILING_CALL_TEMPLATE.format(call=call, error=error))
    env = {"PYTHONPATH": str(tmp_path)}
    oko.get_output("up", env=env)
    oko.start("worker")

    assert oko.send("worker", "hello")["delivery"] == "submitted"
    assert "transcripts are polled" in "".join(
        log_path.read_text() for log_path in oko.state.glob("**/*.log")
    )

    with oko.open_feed() as feed:
        external_writer = (
            ClaudeWriter(oko.home, now=get_recent_timestamp()).add_user_message("needle one").save()
        )
        feed.wait_until(lambda event: external_writer.session in str(event))
    with oko.spawn(
        "sessions", "messages", external_writer.session, "--follow", "--json", env=env
    ) as follow_process:
        try:
            assert read_next_text(follow_process) == "needle one"
            external_writer.add_user_message("needle two").save()
            assert len(search_match_texts(oko, "needle")) == 2
            assert read_next_text(follow_process) == "needle two"
        finally:
            follow_process.kill()


@pytest.mark.linux
def test_records_written_during_descriptor_exhaustion_are_read_afterwards(oko):
    existing_writer = ClaudeWriter(oko.home, now=get_recent_timestamp()).add_user_message("one").save()
    oko.get_output("up")
    assert search_match_texts(oko, "one") == ["one"]
    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    original_limits = service.rlimit(resource.RLIMIT_NOFILE)

    with oko.open_feed() as feed:
        service.rlimit(resource.RLIMIT_NOFILE, (3, original_limits[1]))
        new_writer = (
            ClaudeWriter(oko.home, cwd="/new", now=get_recent_timestamp()).add_user_message("go").save()
        )
        existing_writer.add_answer("two").save()
        feed.wait_until(lambda event: "Too many open files" in str(event))
        service.rlimit(resource.RLIMIT_NOFILE, original_limits)

    def get_states():
        return {agent["session"]: agent["state"] for agent in oko.call("sessions.agents")["sessions"]}

    oko.wait_until(lambda: get_states() == {existing_writer.session: "idle", new_writer.session: "working"})
    assert search_match_texts(oko, "two") == ["two"]


@pytest.fixture
def search_corpus(oko):
    write_search_corpus(oko.home, sessions=6, megabytes=1)


@pytest.mark.parametrize("max_file_bytes", [0, 500_000])
def test_a_search_is_refused_while_the_index_has_no_disk_space(oko, search_corpus, max_file_bytes):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    assert "index.db cannot be used" in oko.run_expecting_error(
        "sessions", "search", "needle", preexec_fn=limit_file_size
    )
    assert len(list_agents_by_session(oko, preexec_fn=limit_file_size)) == 6
    assert len(search_match_texts(oko, "needle")) == 6


def test_killing_the_service_during_indexing_loses_and_duplicates_no_entry(oko, search_corpus):
    for delay_ms in random.Random(9).sample(range(600), 2):
        oko.get_output("up")
        service = oko.call("service.status")["service"]["pid"]
        time.sleep(delay_ms / 1000)
        kill_process_and_workers(service)

    assert len(search_match_texts(oko, "needle")) == 6


def test_the_service_detects_an_index_replaced_by_an_older_copy(oko):
    pi, index = PiWriter(oko.home).add_user_message("word one").save(), oko.state / "index.db"
    assert search_match_texts(oko, "word") == ["word one"]
    older_copy = shutil.copy(index, oko.home)
    pi.add_user_message("word two").save()
    assert len(search_match_texts(oko, "word")) == 2
    oko.get_output("up")
    assert len(search_match_texts(oko, "word")) == 2

    os.replace(older_copy, index)

    assert search_match_texts(oko, "word") == ["word two", "word one"]


@pytest.mark.parametrize("kind", WRITER_CLASSES)
def test_activity_timestamps_are_corrected_after_the_clock_is_set_back(tmp_path, kind):
    writer = (
        kind(tmp_path)
        .add_user_message("one")
        .add_answer("done")
        .advance_clock(SECONDS_PER_DAY)
        .add_user_message("two")
        .add_answer("done")
    )
    writer.advance_clock(-SECONDS_PER_DAY).add_user_message("three").add_tool_call("c", "ls").add_tool_result(
        "c", "a.py"
    ).add_answer("done")

    activity = save_and_read_activity(writer)

    assert writer.now - 5 < activity.last_at == activity.turn_ended_at <= writer.now
    assert all(start < end <= writer.now for start, end in activity.worked)


def test_a_file_with_a_future_mtime_does_not_mask_the_active_file(oko):
    previous_writer = (
        ClaudeWriter(oko.home, now=get_recent_timestamp()).add_user_message("one").add_answer("done").save()
    )
    os.utime(previous_writer.path, (time.time() + SECONDS_PER_DAY,) * 2)
    current_writer = (
        ClaudeWriter(oko.home, previous_writer.session, cwd="/moved", now=previous_writer.now + 9)
        .add_user_message("two")
        .save()
    )
    while (
        current_writer.path.stat().st_mtime_ns <= previous_writer.path.stat().st_ctime_ns
    ):  # file timestamps are coarse
        current_writer.path.touch()

    assert list_agents_by_session(oko)[previous_writer.session]["state"] == "working"
