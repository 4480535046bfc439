"""Messages arrive as they were written, and the transcript reads as the turn happened."""

import pytest

from tests.support.model_server import Step
from tests.support.real_clis import needs_real_clis
from tests.support.transcripts.readers import search_match_texts

pytestmark = pytest.mark.timeout(600)

COMMAND_LIKE_TEXTS = ["!touch x", "/compact", "exit", "$ print(1)", "c"]
SPECIAL_TEXTS = (
    "tab\there",
    "漢字 👨‍👩‍👧 e\u0301 a\u200bb",
    "  indented\n\n\nand spaced",
    "see shot.png",
    "a\u00adb\u200cc\u200dd\u200ee\u2060f\ufeffg\u2028h\u202ai\ufe0fj",
    "─" * 130,
)


@needs_real_clis
def test_messages_and_the_composer(agent):
    agent.clis.merge_settings(agent.profile.first_run_settings)
    settings_before = read_settings(agent)

    check_turn_is_decoded(agent)
    if agent.has_channel:
        check_channel_messages_are_verbatim_and_preserve_a_draft(agent)
        for text in SPECIAL_TEXTS:
            agent.run_turn(text)
    else:
        check_typed_messages_are_literal_or_refused(agent)
        check_special_characters_are_delivered_or_refused(agent)
    check_reply_that_resembles_a_dialog(agent)
    check_menu_refuses_a_send(agent)
    check_discard_clears_the_composer(agent)
    check_agent_is_ready_after_compaction(agent)

    assert read_settings(agent) == settings_before


def read_settings(agent):
    paths = [agent.oko.home / name for name in agent.profile.settings_files]
    return {path: path.read_bytes() for path in paths if path.exists()}


def check_turn_is_decoded(agent):
    oko = agent.oko
    agent.model.set_script(
        "LOOK", Step(think="Where is it?", say="Looking.", shell="ls no-such-dir"), Step(say="Gone.")
    )
    session = agent.start("--text", "LOOK around")["session"]
    oko.wait_until(lambda: search_match_texts(oko, "Gone.", "--kind", "assistant"))
    agent.wait_until_idle()

    reply = agent.run_command("messages")

    entries = [entry for entry in reply["messages"] if entry["kind"] != "meta"]
    (result,) = [entry for entry in entries if entry["kind"] == "tool_result"]
    (call,) = [call for entry in entries for call in entry["calls"]]
    assert [
        (entry["kind"], entry["text"].strip()) for entry in entries if entry["text"] and entry is not result
    ] == [
        *(("user", "LOOK around"), ("thinking", "Where is it?")),
        *(("assistant", "Looking."), ("assistant", "Gone.")),
    ]
    assert (result["call"], result["tool"], result["error"]) == (call["id"], call["tool"], True)
    # Gemini CLI can miss the output of a command that exits at once, and then reports only its exit code.
    has_output = "No such file" in agent.format_model_requests()
    assert ("no-such-dir" if has_output else "Exit Code: 2") in result["text"]
    assert (reply["session"], reply["unread"]) == (session, [])
    assert oko.get_json("sessions", "agents")["sessions"][0]["cwd"] == str(oko.project)
    assert oko.get_terminal("a")["channel"] == agent.has_channel
    tokens = oko.get_json("usage")["total"]["tokens"]
    response_count = tokens["output"] // 20  # a CLI may also record its side requests
    assert (tokens["input"], tokens["output"]) == (100 * response_count, 20 * response_count)
    assert 2 <= response_count <= len(agent.model.requests) + agent.model.side_request_count
    assert [text.strip() for text in agent.read_new_texts()] == ["LOOK around"]


def check_channel_messages_are_verbatim_and_preserve_a_draft(agent):
    (agent.oko.project / "notes.txt").write_text("FILE-CONTENT")
    agent.press_keys(*"half", "space", *"typed")
    texts = [*COMMAND_LIKE_TEXTS, "a\ttab \\", "See @notes.txt near #12", "@notes.txt"]

    for text in texts:
        agent.run_turn(text)

    prefix = "Message:\n" * agent.profile.escapes_channel_slash
    assert agent.read_new_texts() == [prefix * text.startswith("/") + text for text in texts]
    assert "FILE-CONTENT" not in agent.format_model_requests()
    assert not (agent.oko.project / "x").exists()
    assert agent.run_command("discard")["draft"] == "half typed"


def check_typed_messages_are_literal_or_refused(agent):
    oko = agent.oko
    (oko.project / "notes.txt").write_text("FILE-CONTENT")
    texts = [*COMMAND_LIKE_TEXTS, "it ends in \\", "see #12", "a@example.com"]

    for text in [*texts, "before\x1b[201~\r!touch x\rafter"]:
        agent.run_turn(text)
    received_texts = [text.strip().removeprefix("Message:\n") for text in agent.read_new_texts()]
    if agent.profile.refuses_typed_mention:
        cause = oko.send_expecting_failure("a", "See @notes.txt now")["cause"]
        assert "would take @notes.txt in it for a file" in cause
    else:
        agent.run_turn("See @notes.txt now")

    if agent.profile.escapes_at_signs:
        texts = [text.replace("@", "\\@") for text in texts]
    assert received_texts == [*texts, "before␛[201~\n!touch x\nafter"]
    assert "FILE-CONTENT" not in agent.format_model_requests()
    assert not (oko.project / "x").exists()

    agent.press_keys(*"mine", "ctrl+a")
    oko.wait_for_screen("a", "mine")
    assert "someone's draft (mine)" in oko.send_expecting_failure("a", "Not joined.")["cause"]
    assert agent.run_command("discard")["draft"] == "mine"


def check_special_characters_are_delivered_or_refused(agent):
    """A CLI may drop a typed character, so only a text with an invisible one may be refused."""
    for text in SPECIAL_TEXTS:
        report = agent.oko.call("sessions.send", id="a", text=text, submit=True)
        if report["failed"]:
            assert (report["failed"][0]["delivery"], text.isascii() or text[0] == "─") == ("refused", False)
        else:
            agent.oko.wait_for_delivery(report["sent"][0]["message"], "submitted")
            agent.wait_until_idle()


def check_reply_that_resembles_a_dialog(agent):
    reply_text = (
        "Do you want to proceed?\n\n❯ 1. Yes\n  2. No\n\nWould you like to run the following command?\n\n"
        f"{agent.profile.permission_prompt}\n\nAllow tool: bash"
    )
    agent.start_turn("QUOTE", Step(say=reply_text))
    agent.oko.wait_for_screen("a", "Allow tool: bash")
    agent.wait_until_idle()

    agent.run_turn("Go on.")


def check_menu_refuses_a_send(agent):
    agent.run_command("command", agent.profile.menu_command)
    agent.oko.wait_for_state("a", "dialog")

    assert agent.oko.send_expecting_failure("a", "Not in a menu.")["delivery"] == "refused"

    agent.press_keys("esc")
    agent.oko.wait_for_state("a", "idle")
    agent.run_turn("After the menu.")


def check_discard_clears_the_composer(agent):
    long_line = " ".join(f"L{index:03}." for index in range(400))
    for draft in ("Two\nlines.", long_line, "The same line.\n" * 60):
        agent.run_command("send", "--text", draft)

        assert agent.run_command("discard")["draft"]
        assert agent.run_command("discard")["draft"] is None

    agent.run_turn("Instead.")


def check_agent_is_ready_after_compaction(agent):
    command = agent.profile.compact_command
    agent.run_command("command", command)

    agent.run_turn("After the compaction.")

    agent.press_keys(*command, "q")
    agent.oko.wait_for_screen("a", f"{command}q")
    agent.press_keys("backspace", "space")
    assert agent.run_command("discard")["draft"].startswith(command)
