"""The inbox through the commands, the client and the feed, with demo agents."""

import shlex
import subprocess
import time

from oko.client import Client, events
from tests.support.agent_shell import block_turn, run_as_agent, run_json_command
from tests.support.attention.reported_state import write_registry_entry
from tests.support.oko import end
from tests.support.polling import poll_until
from tests.support.pty_terminal import PtyTerminal
from tests.support.transcripts.readers import ESCAPE_SEQUENCES, get_recent_timestamp
from tests.support.transcripts.writers import ClaudeWriter


def list_items(oko, **params):
    return oko.call("inbox.list", **params)["items"]


def wait_for_item(oko, kind, name="a"):
    def find_item():
        return next((item for item in list_items(oko) if (item["kind"], item["name"]) == (kind, name)), None)

    return oko.wait_until(find_item, f"a {kind} item")


def test_a_dialog_and_its_turn_reach_the_client_the_desktop_and_the_commands(oko):
    (programs := oko.home / "bin").mkdir()
    log = oko.home / "notifications"
    log.touch()
    for name in ("notify-send", "osascript"):
        (programs / name).write_text(f'#!/bin/sh\necho "$*" >> {log}\n')
        (programs / name).chmod(0o700)
    oko.env |= {"PATH": f"{programs}:{oko.env['PATH']}", "DISPLAY": "fake"}
    oko.start("a")
    assert oko.get_output("status", "--line") == ""

    with Client(str(oko.state / "oko.sock")).feed() as feed:
        oko.send("a", "ask: true\nsay: All done.")
        item = next(event.item for event in feed if isinstance(event, events.InboxChanged))
    assert (item.kind, item.name, item.dialog.answerable) == ("permission", "a", True)
    assert item.at == wait_for_item(oko, "permission")["at"]
    poll_until(lambda: "a asks for permission" in log.read_text(), "the notification")
    assert "true" not in log.read_text()  # the agent's command

    oko.get_output(*shlex.split(item.command)[1:])
    finished_item = wait_for_item(oko, "finished")
    assert "All done." in oko.get_output("inbox")
    assert oko.get_output("status", "--line") == "oko: 1 finished\n"
    oko.wait_until_idle("a")

    oko.get_output("down")
    assert oko.get_output("status", "--line") == "oko: 1 finished (no service)\n"
    assert not (oko.state / "oko.sock").exists()
    assert [item["id"] for item in oko.get_json("inbox")["items"]] == [finished_item["id"]]

    with PtyTerminal.run_oko(oko, "sessions", "attach", "a") as terminal:
        terminal.wait_until_displayed("All done.")
        oko.wait_until(lambda: not list_items(oko), "the attachment to mark the item read")
    assert [item["read"] for item in list_items(oko, all=True)] == [True]


def test_a_killed_agent_shows_its_last_screen_and_its_undelivered_text(oko):
    agent = oko.start("a")
    block_turn(oko, "a")
    oko.send("a", "Then push.")

    end(agent["pid"])

    wait_for_item(oko, "died")
    undelivered_item = wait_for_item(oko, "undelivered")
    output = oko.get_output("inbox", "read", "a")
    assert all(text in output for text in ("signal 9", "Oko's demo agent", "Then push."))
    assert oko.get_output("inbox") == "Nothing needs you.\n"

    oko.get_output("inbox", "unread", "a")
    oko.register_for_cleanup(oko.get_json(*shlex.split(undelivered_item["command"])[1:]))
    oko.wait_until(lambda: [item["kind"] for item in list_items(oko)] == ["finished"], "only the answer")


def test_a_session_lists_only_the_agents_that_it_drives_and_marks_nothing(oko):
    oko.start_team("a")
    oko.start("other", "--text", "ask: true")
    oko.send("a", "ask: true", "--defect", "new")
    wait_for_item(oko, "permission", "other")
    wait_for_item(oko, "permission")

    (item,) = run_json_command(oko, "lead", "oko inbox")["items"]

    assert (item["name"], item["command"], item["dialog"]["answerable"]) == (
        "a",
        "oko sessions screen a",
        False,
    )
    assert run_as_agent(oko, "lead", "inbox", "read", item["id"]).endswith("exit 1\n")


def test_with_no_service_an_external_turn_is_listed_and_read_as_plain_text(oko):
    ClaudeWriter(oko.home).add_user_message("Years ago.").add_answer("Old.").save()
    writer = ClaudeWriter(oko.home, now=get_recent_timestamp()).add_user_message(ESCAPE_SEQUENCES)
    writer.add_answer(f"Fixed.\n{ESCAPE_SEQUENCES}").save()
    assert oko.get_output("status", "--line") == ""

    (item,) = oko.get_json("inbox")["items"]
    assert (item["kind"], item["session"], item["name"]) == ("finished", writer.session, None)
    assert "names no single inbox item" in oko.run_expecting_error("inbox", "read", item["id"], "nobody")

    for output in (oko.get_output("inbox"), oko.get_output("inbox", "read", item["id"][:6])):
        assert "Fixed." in output
        assert output.replace("\n", "").isprintable()
    assert oko.get_json("inbox")["items"] == []
    assert not (oko.state / "oko.sock").exists()


def test_a_dialog_outside_oko_shows_its_write_as_a_diff_against_the_file(oko):
    (oko.project / "notes.txt").write_text("kept\nold\n")
    arguments = {"file_path": "notes.txt", "content": "kept\nnew\n"}
    writer = ClaudeWriter(oko.home, cwd=str(oko.project), now=time.time() - 10).add_user_message("Edit it.")
    writer.add_assistant_record(
        {"type": "tool_use", "id": "c", "name": "Write", "input": arguments}, "tool_use"
    )
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        write_registry_entry(oko.home, process.pid, writer.save().session, "waiting", time.time())

        (item,) = oko.get_json("inbox")["items"]

    assert item["dialog"]["request"].endswith("+++ notes.txt\n@@ -1,2 +1,2 @@\n kept\n-old\n+new")
