"""`oko sessions messages`."""

import json
import os
import signal

import pytest

from tests.support.pty_terminal import PtyTerminal
from tests.support.transcripts.readers import (
    ESCAPE_SEQUENCES,
    list_message_texts,
    read_next_text,
    run_in_pty,
    search_match_texts,
)
from tests.support.transcripts.writers import (
    ClaudeWriter,
    CodexWriter,
    OmpWriter,
    PiWriter,
    build_text_blocks,
    encode_record_line,
)

MESSAGES_COMMAND = ("sessions", "messages")


@pytest.fixture
def omp(oko):
    omp = OmpWriter(oko.home, "s1").add_user_message("fix it\nplease").add_answer("Looking.")
    omp.add_tool_call("c1", "rm -r /").add_tool_result("c1", "denied", error=True).add_tool_call(
        "c2", "ls"
    ).add_tool_result("c2", "a.py")
    return omp.refuse_stop("open work remains").save()


def test_every_entry_is_printed_completely_and_in_order(oko, omp):
    assert oko.get_output(*MESSAGES_COMMAND, "s1").splitlines() == [
        *("2026-01-01T08:00:02.000Z user", "fix it", "please"),
        *("2026-01-01T08:00:03.000Z assistant", "Looking."),
        *("2026-01-01T08:00:04.000Z assistant", 'call bash {"command":"rm -r /"}'),
        *("2026-01-01T08:00:05.000Z tool_result bash (error)", "denied"),
        *("2026-01-01T08:00:06.000Z assistant", 'call bash {"command":"ls"}'),
        *("2026-01-01T08:00:07.000Z tool_result bash", "a.py"),
        *("2026-01-01T08:00:08.000Z stop_refusal", "open work remains"),
    ]
    assert not oko.state.exists()


def test_a_script_is_printed_as_one_call_line(oko):
    codex = CodexWriter(oko.home).add_tool_call("c", "ls").save()

    _, call = oko.get_output(*MESSAGES_COMMAND, codex.session).splitlines()

    assert json.loads(call.removeprefix("call exec ")).endswith(");\ntext(r.output);")


def test_since_excludes_earlier_records(oko, omp):
    reply = oko.get_json(*MESSAGES_COMMAND, "s1", "--since", "2026-01-01T09:00:06+01:00")

    call, result, _ = reply.pop("messages")
    assert reply == {"session": "s1", "since": "2026-01-01T09:00:06+01:00", "unread": []}
    assert call["calls"] == [{"id": "c2", "tool": "bash", "arguments": {"command": "ls"}}]
    assert [result[key] for key in ("at", "kind", "text", "calls", "tool", "call", "error")] == [
        *("2026-01-01T08:00:07.000Z", "tool_result", "a.py", [], "bash", "c2", False)
    ]


def test_last_counts_only_the_selected_kinds(oko, omp):
    assert list_message_texts(oko, "s1", "--last", 1) == ["open work remains"]
    assert list_message_texts(oko, "S", "--kind", "USER", "--kind", "tool_result", "--last", 9) == [
        *("fix it\nplease", "denied", "a.py")
    ]


def test_each_refusal_reports_its_cause(oko, omp):
    OmpWriter(oko.home, "s2").add({"type": "compaction", "summary": "x", "timestamp": "yesterday"}).save()

    for empty_arguments in ((), ("",)):
        assert (
            oko.run_expecting_error(*MESSAGES_COMMAND, *empty_arguments, code=2)
            == "oko sessions messages requires <id>\n"
        )
    assert "is not one" in oko.run_expecting_error(
        *MESSAGES_COMMAND, "s1", "--since", "2026-01-01T08:00:00+00:99", code=2
    )
    assert oko.run_expecting_error(*MESSAGES_COMMAND, "s1", "--since", "today", code=2).startswith(
        "oko sessions messages --since takes an RFC 3339 time such as "
        "2026-01-01T08:00:00Z; today is not one: "
    )
    for flags in ((), ("--follow",)):
        assert oko.run_expecting_error(*MESSAGES_COMMAND, "gone", *flags) == (
            "no transcript of session gone is on this machine under the harness roots Oko reads\n"
        )
    assert "s could be any of s1, s2" in oko.run_expecting_error(*MESSAGES_COMMAND, "s")
    assert "_s2.jsonl: line 3 has the timestamp 'yesterday'" in oko.run_expecting_error(
        *MESSAGES_COMMAND, "s2"
    )
    assert "no Oko service answers" in oko.run_expecting_error(
        *MESSAGES_COMMAND, "s1", "--socket", oko.home / "none"
    )


def test_unreadable_records_are_reported(oko):
    pi = (
        PiWriter(oko.home)
        .add_raw_bytes(b"not json\n")
        .add_raw_bytes(encode_record_line({"type": "label"}))
        .add({"type": "novel"})
    )
    pi.add_raw_bytes(
        encode_record_line({"type": "message", "message": {"role": "user", "content": "timeless"}})
    )
    pi.add({"type": "novel"}).add_user_message("dated").save()

    reply = oko.get_json(*MESSAGES_COMMAND, pi.session, "--since", "2020-01-01T00:00:00Z")

    assert [message["text"] for message in reply["messages"]] == ["dated"]
    assert reply["unread"] == [
        {"source": str(pi.path), "cause": "line 2 is not a record: it is not a complete JSON object"},
        {"source": str(pi.path), "cause": "line 5 has no timestamp, so it cannot be compared with --since"},
        {"source": str(pi.path), "cause": "2 records of the type 'novel', which Oko does not know"},
    ]
    assert list_message_texts(oko, pi.session) == ["timeless", "dated"]
    assert f"unread: {pi.path}: line 2" in oko.get_output(*MESSAGES_COMMAND, pi.session)


def test_sub_agents_and_copies_are_marked(oko):
    claude = ClaudeWriter(oko.home).add_user_record("old", forkedFrom={"sessionId": "p"})
    claude.add_assistant_record(
        build_text_blocks("report")[0], "end_turn", isSidechain=True, agentId="a1"
    ).save()

    labels = oko.get_output(*MESSAGES_COMMAND, claude.session).splitlines()[::2]

    assert [label.split(" ", 1)[1] for label in labels] == [
        "user (copied)",
        "assistant (sub-agent a1)",
    ]


def test_every_message_has_a_sender_and_only_operator_messages_have_ordinals(oko):
    supervisor = oko.start_team("worker")["lead"]["session"]
    oko.send("lead", "run: oko sessions send worker --text delegated --submit --defect new")
    oko.wait_until(lambda: search_match_texts(oko, "delegated", "--kind", "user", "--session", "worker"))
    oko.wait_for_state("worker", "idle")
    oko.send("worker", "direct", "--defect", "D1")

    sent_messages = oko.get_json(*MESSAGES_COMMAND, "WORK", "--kind", "user")["messages"]

    assert [(message["from"], message["number"], message["ordinal"]) for message in sent_messages] == [
        (supervisor, 1, None),
        ("operator", 2, 1),
    ]
    assert oko.call("sessions.messages", id="worker", kinds=["user"])["messages"] == sent_messages
    output = run_in_pty(oko, *MESSAGES_COMMAND, "worker")
    assert f" user (from {supervisor})\n" in output
    assert " user #1\n" in output
    assert search_match_texts(oko, "direct", "--kind", "user")
    assert " worker user\n" in oko.get_output("sessions", "search", "direct", "--kind", "user")


def test_escape_sequences_are_sanitized_for_a_terminal_and_preserved_for_a_pipe(oko):
    text = f"word {ESCAPE_SEQUENCES} é\u2028."
    pi = (
        PiWriter(oko.home, cwd=f"/{ESCAPE_SEQUENCES[:9]}")
        .add_user_message(text)
        .add_tool_call("c", text)
        .save()
    )
    commands = [
        (*MESSAGES_COMMAND, pi.session),
        ("sessions", "search", "word"),
        ("sessions", "agents", "--all"),
    ]

    for command in commands:
        for flags in ((), ("--json",)):
            output = run_in_pty(oko, *command, *flags)
            assert "word" in output
            assert not set(output) & set("\x1b\x07\x9b\r\x08\x00")
    assert list_message_texts(oko, pi.session)[0] == text
    assert json.loads(run_in_pty(oko, *commands[0], "--json"))["messages"][0]["text"] == text
    with oko.spawn(*commands[0], encoding=None, env={"PYTHONIOENCODING": "ascii"}) as process:
        assert text.encode() in process.stdout.read()


def test_a_pipeline_to_a_terminal_sanitizes_escape_sequences(oko):
    session = PiWriter(oko.home).add_user_message("word \x1b]0;title\x07").save().session
    script = f"oko sessions messages {session} > saved; oko sessions messages {session} | cat; echo finished"

    with PtyTerminal(["sh", "-c", script], oko.env, oko.project) as window:
        window.wait_until_displayed("finished")

    assert "word ␛]0;title␇".encode() in window.output
    assert "\x1b]0;title\x07" in (oko.project / "saved").read_text()


@pytest.mark.parametrize("output_flags", [(), ("--json",), ("--follow",)])
def test_the_command_exits_silently_when_stdout_is_closed(oko, output_flags):
    pi = PiWriter(oko.home)
    for _ in range(500):
        pi.add_user_message("long " * 1000)
    with oko.spawn(*MESSAGES_COMMAND, pi.save().session, *output_flags) as process:
        assert "long" in process.stdout.read(300)
        process.stdout.close()

        assert (process.wait(), process.stderr.read()) == (0, "")


def test_follow_prints_each_new_entry_once(oko):
    claude = ClaudeWriter(oko.home).add_user_message("one").add_user_message("two").save()
    with oko.spawn(*MESSAGES_COMMAND, claude.session, "--follow", "--json", "--last", 1) as process:
        assert read_next_text(process) == "two"
        claude.add_user_message("three").save()
        assert read_next_text(process) == "three"

        replacement = claude.path.with_suffix(".new")
        replacement.write_bytes(
            b"\n" + claude.path.read_bytes() + claude.add_user_message("four").drain_buffer()
        )
        os.replace(replacement, claude.path)
        assert read_next_text(process) == "four"

        ClaudeWriter(oko.home).add_user_message("another session").save()
        claude.path = claude.path.with_suffix("") / "subagents/agent-a1.jsonl"
        claude.add_answer("from a sub-agent").save()
        assert read_next_text(process) == "from a sub-agent"

        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, "")


def test_follow_waits_for_the_first_transcript_and_exits_when_stdout_is_closed(oko):
    oko.start("new")
    with oko.spawn(*MESSAGES_COMMAND, "new", "--follow", "--json") as process:
        oko.send("new", "hello")
        assert read_next_text(process) == "hello"
        oko.wait_for_state("new", "idle")
        process.stdout.close()

        assert process.wait() == 0


def test_since_accepts_a_leap_second(oko, omp):
    assert list_message_texts(oko, "s1", "--since", "2025-12-31T23:59:60Z", "--kind", "user") == [
        "fix it\nplease"
    ]
