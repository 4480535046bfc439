"""Very large, truncated, rewritten and forked transcript files."""

import os
from pathlib import Path

import psutil
import pytest

from tests.support.transcripts.malformed_transcripts import receive_next_texts, subscribe_to_messages
from tests.support.transcripts.readers import (
    get_recent_timestamp,
    list_agents_by_session,
    list_message_texts,
    read_next_text,
    run_complete_search,
    search_match_texts,
)
from tests.support.transcripts.writers import (
    ClaudeWriter,
    OmpWriter,
    PiWriter,
    build_text_blocks,
)


def get_agent(oko, session):
    return next((row for row in oko.call("sessions.agents")["sessions"] if row["session"] == session), {})


@pytest.mark.parametrize(
    ("written_text", "expected_text"),
    [("x" * 20_000_000 + " needle",) * 2, ("a \udcb2 🙂 \\udcb2 needle", "a \ufffd 🙂 \\udcb2 needle")],
    ids=["20 MB", "lone surrogate"],
)
def test_a_tool_result_is_identical_in_every_interface(oko, written_text, expected_text):
    claude = ClaudeWriter(oko.home, now=get_recent_timestamp()).add_user_message("before").save()
    expected_texts = ["before", expected_text, "after"]
    with subscribe_to_messages(oko, claude.session) as feed:
        claude.add_tool_result("c", written_text).add_user_message("after").save()

        assert receive_next_texts(feed)[0] == expected_text
        websocket_reply = feed.request("sessions.messages", id=claude.session)["result"]
    assert [message["text"] for message in websocket_reply["messages"]] == expected_texts
    assert oko.call("sessions.messages", id=claude.session) == websocket_reply
    assert list_message_texts(oko, claude.session) == expected_texts
    assert oko.get_output("sessions", "messages", claude.session).split("\n")[1::2] == expected_texts
    assert [snippet[-20:] for snippet in search_match_texts(oko, "needle")] == [expected_text[-20:]]


@pytest.mark.linux
def test_a_large_file_uses_bounded_memory_and_an_append_is_read_incrementally(oko):
    pi = PiWriter(oko.home, now=get_recent_timestamp()).add_user_message("go").save()
    turn = pi.record("custom", data="x" * 500_000).add_answer("ok").drain_buffer()
    for _ in range(400):
        pi.add_raw_bytes(turn).save()
    oko.get_output("up")
    assert get_agent(oko, pi.session)["tokens"]["output"] == 2000
    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    initial_bytes_read = get_main_thread_bytes_read(service.pid)

    pi.add_answer("more").save()

    oko.wait_until(lambda: get_agent(oko, pi.session)["tokens"]["output"] == 2005)
    assert get_main_thread_bytes_read(service.pid) - initial_bytes_read < 2_000_000
    assert service.memory_info().rss < 120_000_000


def get_main_thread_bytes_read(pid):
    """Returns the number of bytes read by the event loop thread of `pid`."""
    return int(Path(f"/proc/{pid}/task/{pid}/io").read_text().split()[1])


def test_a_record_written_in_chunks_across_restarts_is_read_once(oko):
    pi = PiWriter(oko.home, now=get_recent_timestamp()).add_user_message("first " + "x" * 200_000).save()
    line = pi.add_answer("語 needle").drain_buffer()
    split_offset = line.index("語".encode()) + 1
    for chunk in (line[:split_offset], line[split_offset:-2], line[-2:-1], line[-1:]):
        oko.get_output("up")
        pi.add_raw_bytes(chunk).save()
        matches = search_match_texts(oko, "needle")
        oko.kill()

    assert matches == ["語 needle"]
    assert list_agents_by_session(oko)[pi.session]["tokens"]["output"] == 5
    assert list_message_texts(oko, pi.session)[1:] == ["語 needle"]


@pytest.mark.parametrize("change", ["truncate", "replace", "same size"])
def test_a_rewritten_file_is_read_again_without_duplicates(oko, change):
    pi = (
        PiWriter(oko.home, now=get_recent_timestamp())
        .add_user_message("word kept")
        .add_answer("word kept too")
    )
    prefix = pi.drain_buffer()
    pi.add_raw_bytes(prefix).add_answer("word old old old").save()
    with subscribe_to_messages(oko, pi.session) as feed:
        assert len(search_match_texts(oko, "word")) == 3
        new_text = {"truncate": "word new", "replace": "word new" + " and longer" * 9}.get(
            change, "word new new new"
        )
        content = prefix + pi.add_answer(new_text).drain_buffer()
        assert (len(content) == pi.path.stat().st_size) == (change == "same size")
        if change == "replace":
            pi.path.with_suffix(".tmp").write_bytes(content)
            os.replace(pi.path.with_suffix(".tmp"), pi.path)
        else:
            with pi.path.open("r+b") as file:
                if change == "truncate":
                    file.truncate(len(prefix))
                file.write(content)

        assert receive_next_texts(feed) == [new_text]
        pi.add_user_message("word later").save()
        assert receive_next_texts(feed) == ["word later"]
    assert search_match_texts(oko, "word") == ["word later", new_text, "word kept too", "word kept"]
    assert get_agent(oko, pi.session)["tokens"]["output"] == 10


def test_a_truncated_and_rewritten_file_emits_no_duplicates(oko):
    pi = PiWriter(oko.home, now=get_recent_timestamp()).add_user_message("old").add_answer("old too").save()
    content = pi.path.read_bytes()
    follow_command = ("sessions", "messages", pi.session, "--follow", "--json", "--last", 1)
    with subscribe_to_messages(oko, pi.session) as feed, oko.spawn(*follow_command) as process:
        assert read_next_text(process) == "old too"
        pi.path.write_bytes(b"")
        oko.wait_until(lambda: get_agent(oko, pi.session)["title"] is None)

        pi.add_raw_bytes(content).add_user_message("new").save()

        assert receive_next_texts(feed) == [read_next_text(process)] == ["new"]


def test_a_title_line_rewritten_in_place_is_detected(oko):
    omp = OmpWriter(oko.home, now=get_recent_timestamp()).add_user_message("go").add_answer("ok").save()
    with subscribe_to_messages(oko, omp.session) as feed:
        with omp.path.open("r+b") as file:
            file.write(omp.encode_title_line("Renamed"))
        feed.wait_until(lambda event: event.get("title") == "Renamed")

        omp.add_user_message("next").save()
        assert receive_next_texts(feed) == ["next"]
    assert list_message_texts(oko, omp.session) == ["go", "ok", "next"]


def test_message_numbers_continue_when_a_live_session_moves_to_another_file(oko):
    first_writer = ClaudeWriter(oko.home, now=get_recent_timestamp()).add_user_message("one").save()
    with subscribe_to_messages(oko, first_writer.session) as feed:
        ClaudeWriter(oko.home, first_writer.session, cwd="/moved", now=first_writer.now + 9).add_user_message(
            "two"
        ).save()

        (entry,) = feed.wait_until(lambda event: event["type"] == "messages")["messages"]
    assert (entry["text"], entry["number"]) == ("two", 2)


def test_a_corrupt_line_of_a_live_session_is_reported_as_unread(oko):
    pi = PiWriter(oko.home, now=get_recent_timestamp()).add_user_message("go").add_raw_bytes(b"junk\n").save()
    row = {"source": str(pi.path), "cause": "line 3 is not a record: it is not a complete JSON object"}

    assert oko.get_json("sessions", "agents")["unread"] == [row]
    oko.get_output("sessions", "policy", "run")
    assert oko.get_json("sessions", "attention")["activityUnread"] == [row]


def test_a_record_is_attributed_to_its_sub_agent_at_any_size(oko):
    claude = ClaudeWriter(oko.home)
    for size in (1000, 1_000_000):
        claude.add_assistant_record(
            build_text_blocks("needle " + "x" * size)[0], "end_turn", isSidechain=True, agentId="a1"
        )

    entries = oko.get_json("sessions", "messages", claude.save().session)["messages"]
    matches = oko.get_json("sessions", "search", "needle")["matches"]

    assert [entry["agent"] for entry in entries + matches] == ["a1"] * 4


@pytest.mark.parametrize("has_service", [False, True])
@pytest.mark.linux
def test_an_unreadable_file_is_reported_and_other_files_are_still_read(oko, has_service):
    claude = ClaudeWriter(oko.home, now=get_recent_timestamp()).add_user_message("needle").save()
    pipe, symlink_loop_path = claude.path.with_name("pipe.jsonl"), claude.path.with_name("loop.jsonl")
    subagent_path = claude.path.with_suffix("") / "subagents/agent-a1.jsonl"
    os.mkfifo(pipe)
    symlink_loop_path.symlink_to(symlink_loop_path)
    subagent_path.mkdir(parents=True)
    non_utf8_writer = ClaudeWriter(oko.home, "name", now=get_recent_timestamp()).add_user_message("needle")
    non_utf8_writer.path = non_utf8_writer.path.with_name("caf\udce9.jsonl")
    non_utf8_writer.save()
    if has_service:
        oko.get_output("up")

    for reply, key in (
        (oko.get_json("sessions", "agents"), "sessions"),
        (run_complete_search(oko, "needle"), "matches"),
    ):
        assert {item["session"] for item in reply[key]} >= {claude.session, "caf\\udce9"}
        assert {row["source"] for row in reply["unread"]} == {
            str(pipe),
            str(symlink_loop_path),
            str(subagent_path),
        }
    messages_reply = oko.get_json("sessions", "messages", claude.session)
    assert (len(messages_reply["messages"]), messages_reply["unread"]) == (
        1,
        [{"source": str(subagent_path), "cause": "not a regular file"}],
    )
