"""Claude Code's agents view and `/background`, and the daemons that agents share."""

import json
import sys
from contextlib import suppress
from functools import partial

import pytest
from attrs import evolve

from oko.io.system.agent_process import is_alive
from tests.support.model_server import Gate, Step
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis

END_AGENT_STEP = Step(shell="oko sessions end one 2> refusal.txt")
DETACHED_CHILD_SCRIPT = """\
import os, pathlib, signal, sys
os.setsid()
pathlib.Path(sys.argv[1]).write_text(str(os.getpid()))
signal.pause()
"""


def read_pid(path):
    return path.exists() and int(path.read_text() or 0)


def list_workers(clis):
    """The registry entries of the live background sessions, by name."""
    entries = []
    for path in clis.home.glob(".claude/sessions/*.json"):
        with suppress(OSError, ValueError):
            entries.append(json.loads(path.read_text()))
    return {
        entry["name"]: entry
        for entry in entries
        if "jobId" in entry and "spare" not in entry and is_alive(entry["pid"])
    }


def wait_for_worker(clis, name):
    return poll_until(lambda: list_workers(clis).get(name), f"the worker of {name}")


def start_with_text(oko, name, *arguments):
    oko.start(name, *arguments, harness="claude")
    oko.deliver_message(name, f"hello {name}")
    oko.wait_until_idle(name)


def open_agents_view(oko, clis, name):
    """Returns the entry of the worker that continues the session."""
    oko.get_output("sessions", "keys", name, "left")
    oko.wait_for_screen(name, "esc to return")
    return wait_for_worker(clis, f"hello {name}")


def press_and_wait(oko, name, key, expected):
    oko.get_output("sessions", "keys", name, key)
    oko.wait_for_screen(name, expected)


@needs_real_clis
def test_agents_retain_names_roles_and_permissions_after_the_agents_view_and_end_independently(
    oko, clis, model
):
    start_with_text(oko, "one", "--role", "supervisor")
    start_with_text(oko, "two")
    workers = {}
    for name in ("one", "two"):
        workers[name] = open_agents_view(oko, clis, name)
        press_and_wait(oko, name, "escape", f"❯ hello {name}")

    model.set_script("WHO", END_AGENT_STEP)
    for name, text in {"one": "again", "two": "WHO"}.items():
        oko.deliver_message(name, text)
        oko.wait_until_idle(name)
        assert oko.get_terminal(name)["session"] == workers[name]["sessionId"]
        assert clis.read_operator_texts("claude", workers[name]["sessionId"]) == [f"hello {name}", text]
    assert oko.get_json("sessions", "role", "show", "one")["role"] == "supervisor"
    assert "session two may not drive one" in (oko.project / "refusal.txt").read_text()

    oko.get_output("down")
    oko.get_output("up")
    oko.get_output("sessions", "end", "one")

    assert not is_alive(workers["one"]["pid"])
    oko.deliver_message("two", "still there")
    assert is_alive(workers["two"]["pid"])
    oko.get_output("down", "--all")
    assert not list_workers(clis)


@needs_real_clis
def test_a_send_reaches_its_session_while_the_terminal_shows_the_list_or_another_session(oko, clis, model):
    for name in ("one", "two"):
        start_with_text(oko, name)
    first_session, second_session = (
        open_agents_view(oko, clis, name)["sessionId"] for name in ("one", "two")
    )
    oko.wait_for_screen("two", "hello one")
    oko.get_output("sessions", "keys", "two", "down")
    press_and_wait(oko, "two", "enter", "❯ hello one")

    assert "pressed no key" in oko.run_expecting_error("sessions", "send", "two", "--text", "a draft")
    oko.deliver_message("two", "for two")
    oko.deliver_message("one", "for one")

    assert clis.read_operator_texts("claude", first_session) == ["hello one", "for one"]
    assert clis.read_operator_texts("claude", second_session) == ["hello two", "for two"]
    assert "a draft" not in oko.get_screen("two")


@needs_real_clis
@pytest.mark.timeouts(channel_connect=1)
def test_without_a_channel_a_message_is_typed_only_while_its_session_is_displayed(oko, clis, model):
    clis.merge_settings({".claude/settings.json": {"disableAllHooks": True}})
    start_with_text(oko, "one")
    session = open_agents_view(oko, clis, "one")["sessionId"]

    assert oko.send_expecting_failure("one", "not a new task")["delivery"] == "refused"
    press_and_wait(oko, "one", "escape", "❯ hello one")
    oko.wait_until_idle("one")  # Oko reads which session is displayed from a registry that lags the screen
    oko.deliver_message("one", "typed")

    assert [text.strip() for text in clis.read_operator_texts("claude", session)] == ["hello one", "typed"]


@needs_real_clis
def test_a_held_message_follows_a_turn_that_moves_to_the_background(oko, clis, model):
    gate = Gate()
    model.set_script("WORK", Step(say="Done.", gate=gate))
    oko.start("one", harness="claude")
    oko.deliver_message("one", "WORK")
    gate.wait_until_reached()
    held_message = oko.send("one", "held")["message"]
    first_session = oko.get_terminal("one")["session"]

    oko.get_output("sessions", "keys", "one", "left")
    oko.wait_until(lambda: oko.get_terminal("one")["session"] != first_session)
    gate.open()

    oko.wait_for_delivery(held_message, "submitted")
    assert clis.read_operator_texts("claude", oko.get_terminal("one")["session"]) == ["WORK", "held"]


@needs_real_clis
@pytest.mark.parametrize("route", ["agents view", "/background"])
def test_end_stops_a_moved_session_and_resume_continues_its_conversation(oko, clis, model, route):
    start_with_text(oko, "one", "--role", "supervisor")
    if route == "/background":
        oko.run("sessions", "command", "one", route)
        oko.wait_for_state("one", "ended")
        assert oko.get_terminal("one")["session"] == wait_for_worker(clis, "hello one")["sessionId"]
    else:
        open_agents_view(oko, clis, "one")

    oko.get_output("sessions", "end", "one")
    poll_until(lambda: not list_workers(clis), "the worker's exit")

    session = oko.register_for_cleanup(oko.get_json("sessions", "resume", "one"))["session"]
    oko.deliver_message("one", "again")
    assert clis.read_operator_texts("claude", session) == ["hello one", "again"]
    assert oko.get_json("sessions", "role", "show", "one")["role"] == "supervisor"


@needs_real_clis
def test_a_background_session_is_not_attributed_to_the_agent_that_started_the_daemon(oko, clis, model):
    call_gate, answer_gate = Gate(), Gate()
    model.set_script("WHO", evolve(END_AGENT_STEP, gate=call_gate), Step(say="Done.", gate=answer_gate))
    start_with_text(oko, "one")
    start_with_text(oko, "two")
    open_agents_view(oko, clis, "one")

    oko.run("sessions", "command", "two", "/background WHO")
    oko.wait_for_state("two", "ended")  # Oko learns the new session's id at this exit
    call_gate.open()
    answer_gate.wait_until_reached()

    assert "session two may not drive one" in (oko.project / "refusal.txt").read_text()
    assert "two writers" in oko.run_expecting_error("sessions", "resume", "two")


def test_end_preserves_a_shared_codex_daemon_that_descends_from_the_agent(oko):
    """Runs a fake daemon with the real daemon's arguments, and an ordinary detached child."""
    (oko.project / "child.py").write_text(DETACHED_CHILD_SCRIPT)
    python_command = f"{sys.executable} child.py"
    oko.start("one")
    oko.send(
        "one",
        f"run: {python_command} daemon.pid app-server --listen unix:// & {python_command} job.pid & wait",
    )
    daemon, job = (
        poll_until(partial(read_pid, oko.project / file_name)) for file_name in ("daemon.pid", "job.pid")
    )
    oko.register_for_cleanup({"pid": daemon})

    oko.get_output("sessions", "end", "one")

    assert (is_alive(daemon), is_alive(job)) == (True, False)
