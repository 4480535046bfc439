"""A supervisor here with executors on hosts."""

import json
import os
import shlex
import signal
import sys

import pytest

from tests.support.agent_shell import block_turn, create_fifo, run_as_agent
from tests.support.fake_chat_completions import FakeChatCompletions
from tests.support.hosts import mock_host
from tests.support.hosts.cluster import write_script
from tests.support.oko import OKO_PATH
from tests.support.polling import poll_until
from tests.support.work import WorkRepository

EXECUTOR_OPTIONS = ("--harness", "demo", "--cwd", "project", "--supervisor", "lead")


def start_executor(oko, name, host="dev"):
    return oko.get_json("sessions", "start", "--name", name, "--host", host, *EXECUTOR_OPTIONS)


def list_roles(oko):
    return {role["session"]: role["supervisor"] for role in oko.call("sessions.roles")["roles"]}


def read_texts(host, key):
    return host.read_demo_texts(key.removesuffix("@dev"))


def wait_for_text(oko, session, fragment):
    return poll_until(lambda: [text for text in oko.read_demo_texts(session) if fragment in text], fragment)


def test_a_supervisor_drives_its_remote_executors_and_nothing_else(oko, hosts):
    dev = hosts.add_host("dev")
    team = oko.start_team("near")
    lead, stranger = team["lead"]["session"], dev.start("stranger")["session"]
    far = start_executor(oko, "far")["session"]

    output = run_as_agent(
        oko, "lead", *shlex.split("sessions send --executors-of lead --defect new --text Go --submit")
    )

    report = json.loads(output.rpartition("exit")[0])
    assert {row["name"]: row["delivery"] for row in report["sent"]} == dict.fromkeys(
        ("near", "far@dev"), "submitted"
    )
    assert set(oko.call("defects.show", id=report["defect"])["holders"]) == {team["near"]["session"], far}
    assert dev.call("defects.list")["defects"] == []
    (text,) = read_texts(dev, far)
    opening, _, sender_line = text.partition("[M1 from agent lead@")
    assert opening
    assert oko.read_demo_texts(team["near"]["session"])[0].startswith(opening)
    assert sender_line.endswith("(supervisor); `oko sessions delivery M1` confirms it]\nGo")
    assert dev.call("sessions.delivery", message="M1")["senderRole"] == "supervisor"
    for command_line in (
        "send stranger@dev Hi",
        "end stranger@dev",
        "answer far@dev allow",
        "sessions keys far@dev enter",
        f"sessions role set stranger@dev executor --supervisor lead --by {lead}",
        "sessions start --harness demo --host dev",
    ):
        assert " may not " in run_as_agent(oko, "lead", *command_line.split()), command_line
    assert dev.read_demo_texts(stranger) == []
    assert run_as_agent(oko, "lead", "ask", "--executors-of", "lead", "say: Yes.").count("Yes.") == 2

    # Its sign has an action that runs here.
    (agent,) = oko.call("sessions.wait", ids=["far@dev"], until="attention")["agents"]
    sign = next(sign for sign in agent["signs"] if sign["sign"] == "stopped with open work")
    assert (agent["supervisor"], sign["call"]["params"]["defect"]) == (lead, report["defect"])
    oko.get_output(*shlex.split(sign["command"])[1:])
    assert len(oko.call("sessions.wait", executorsOf="lead", until="idle")["sessions"]) == 2

    # Both roles and the work follow `/clear`.
    new_far = oko.get_json("sessions", "command", "far@dev", "/clear")["session"]
    oko.wait_until_idle("lead")
    new_lead = oko.get_json("sessions", "command", "lead", "/clear")["session"]
    oko.wait_until(lambda: list_roles(oko).get(new_far) == new_lead != lead)
    oko.wait_until(lambda: far not in list_roles(oko))
    oko.wait_until(lambda: new_far in oko.call("defects.show", id=report["defect"])["holders"])

    # Each target fails alone, and its retry works.
    box = hosts.add_host("box")
    other = start_executor(oko, "other", host="box")["session"]
    dev.proxy.cut()
    hosts.wait_for_link("dev", connected=False)
    report = oko.call("sessions.send", executorsOf="lead", defect="new", text="Again", submit=True)
    names = [{row["name"] for row in report[key]} for key in ("sent", "failed")]
    assert names == [{"near", "other@box"}, {"far@dev"}]
    dev.proxy.restore()
    hosts.wait_for_link("dev", connected=True)
    oko.get_output(*shlex.split(report["failed"][0]["retry"])[1:])
    for host, key in ((dev, new_far), (box, other)):
        assert len(wait_for_text(host, key.partition("@")[0], "Again")) == 1

    # The role and the work follow a restart and a resume.
    dev.wait_until_idle("far")
    oko.get_output("restart", "far@dev")
    assert list_roles(oko)[new_far] == new_lead
    terminal = dev.get_terminal("far")
    os.kill(terminal["pid"], signal.SIGKILL)
    dev.wait_for_state("far", "ended")
    oko.get_output("sessions", "resume", "far@dev", "--defect", report["defect"], "--text", "Resumed")
    assert len(wait_for_text(dev, new_far.removesuffix("@dev"), "Resumed")) == 1
    assert list_roles(oko)[new_far] == new_lead
    assert new_far in oko.call("defects.show", id=report["defect"])["holders"]
    assert "exit 0" in run_as_agent(oko, "lead", "end", "far@dev")
    assert new_far not in list_roles(oko)
    assert new_far not in oko.call("defects.show", id=report["defect"])["holders"]
    assert [actor for actor in oko.call("service.status")["actors"] if actor["restarts"]] == []


def test_done_and_messages_wait_for_the_link_and_arrive_once(oko, hosts):
    dev = hosts.add_host("dev")
    WorkRepository(dev).initialize_repository()
    lead = oko.start_team()["lead"]["session"]
    gate, output = create_fifo(dev), dev.home / "output"
    gate = gate.rename(dev.home / "gate")
    script_path = write_script(
        dev.home / "script",
        f"lead=$({OKO_PATH} sessions delivery M1 --json | grep -o 'lead@[^\"; ]*' | head -1); cat {gate}\n"
        f"{OKO_PATH} send $lead Hello --json > {output}; {OKO_PATH} done >> {output} 2>&1; echo > {gate}",
    )
    oko.wait_until_idle("lead")
    start_executor(oko, "far")
    run_as_agent(oko, "lead", "send", "far@dev", f"run: {script_path}")
    dev.proxy.cut()
    hosts.wait_for_link("dev", connected=False)

    gate.write_text("")
    gate.read_text()
    assert '"queued"' in output.read_text()
    for machine in (dev, oko):
        machine.kill()
        machine.get_output("up")
    dev.proxy.restore()

    (message,) = wait_for_text(oko, lead, "Hello")
    assert " from agent far@dev (executor); " in message
    (report,) = wait_for_text(oko, lead, "Oko reports for your executor")
    assert "it finished D1 with commit" in report
    assert oko.call("defects.show", id="D1")["state"] == "repaired"
    dev.wait_for_delivery("M2", "submitted")
    oko.wait_for_sign("far@dev", "work to review")
    oko.kill()
    oko.get_output("up")
    hosts.wait_for_link("dev", connected=True)
    oko.wait_for_sign("far@dev", "work to review")
    assert len([row for row in oko.call("sessions.deliveries")["deliveries"] if "@dev" in row["sender"]]) == 2


@pytest.mark.timeouts(host_query=30)
def test_a_task_on_a_host_is_reported_to_its_supervisor_which_merges_it(oko, hosts):
    dev = hosts.add_host("dev")
    project = WorkRepository(dev).initialize_repository()
    lead = oko.start_team()["lead"]["session"]
    task = f"run: echo a > a.txt && git add a.txt && git commit -qm A && {OKO_PATH} done"

    # A start that fails closes its item, so the ids of the two machines differ.
    assert "nowhere" in oko.run_expecting_error(
        "new", task, "--host", "dev", "--base", "nowhere", *EXECUTOR_OPTIONS
    )
    assert oko.call("defects.show", id="D1")["state"] == "closed"
    item = "D2"

    (agent,) = oko.get_json("new", task, "--name", "task", "--host", "dev", *EXECUTOR_OPTIONS)["agents"]

    assert oko.get_json("sessions", "role", "show", "task@dev")["supervisor"] == lead
    (report,) = wait_for_text(oko, lead, "Oko reports for your executor")
    assert f"finished {item} " in report
    assert "`oko merge task@dev`" in report

    # The item and its instruction are this machine's, also while the link is down.
    dev.proxy.cut()
    hosts.wait_for_link("dev", connected=False)
    assert (agent["work"], agent["sent"][0]["defect"]) == (item, item)
    assert oko.get_delivery(agent["sent"][0]["message"])["delivery"] == "submitted"
    (defect,) = oko.get_json("defects", "list", "--state", "repaired")["defects"]
    assert (defect["id"], defect["owner"]) == (item, agent["session"])
    (instruction,) = oko.get_json("instructions", "list", "--defect", item)["instructions"]
    assert (instruction["id"], instruction["session"]) == ("I1", agent["session"])
    oko.wait_until(
        lambda: [(row["id"], row["host"]) for row in oko.call("work.list")["items"]] == [(item, "dev")]
    )
    dev.proxy.restore()
    hosts.wait_for_link("dev", connected=True)

    # A message reopens it. A failed `done` reports nothing, and leaves the open work as a sign.
    oko.get_output("sessions", "wait", "task@dev", "--until", "idle")
    output_path = dev.home / "output"
    report = oko.get_json("send", "task@dev", f"run: echo b > a.txt; {OKO_PATH} done 2> {output_path}")
    assert report["defect"] == item
    assert f"--defect {item} " in oko.wait_for_sign("task@dev", "stopped with open work")["command"]
    assert "commit" in poll_until(lambda: output_path.exists() and output_path.read_text())
    assert oko.call("defects.show", id=item)["state"] == dev.call("defects.show", id="D1")["state"] == "open"
    arguments = ("--executors-of", "lead", "--defect", item, "--submit", "--text")
    oko.get_output("sessions", "send", *arguments, f"run: git checkout a.txt && {OKO_PATH} done")
    oko.wait_until(lambda: oko.call("defects.show", id=item)["state"] == "repaired")
    assert "+a" in oko.get_output("diff", item)
    oko.get_output("sessions", "wait", "lead", "task@dev", "--until", "idle")
    assert "exit 0" in run_as_agent(oko, "lead", "merge", "task@dev")
    assert oko.call("defects.show", id=item)["state"] == "closed"
    assert (project.path / "a.txt").read_text() == "a\n"
    assert agent["session"] not in list_roles(oko)

    # Outside a repository there is no worktree, and no copy of the item.
    arguments = ("--host", "dev", "--harness", "demo", "--cwd", ".", "--supervisor", "lead")
    (agent,) = oko.get_json("new", "Look", *arguments)["agents"]
    assert (agent["work"], agent["worktree"], len(dev.call("defects.list")["defects"])) == ("D3", None, 1)


def test_a_remote_executor_that_needs_attention_reaches_its_supervisor(oko, hosts):
    oko.write("config.toml", "supervisorsAnswer = true\n")
    dev = hosts.add_host("dev")
    lead, far = oko.start_team()["lead"]["session"], dev.start("far")["session"]
    oko.get_output("sessions", "role", "set", "far@dev", "executor", "--supervisor", "lead", "--by", "lead")
    assert oko.call("sessions.role_show", id="far@dev")["recordedBy"] == lead

    # A held instruction is withdrawn from the host once its defect is closed.
    finish_turn = block_turn(dev, "far", "--defect", "new")
    held_row = oko.send("far@dev", "Obsolete", "--defect", "new")
    oko.call("defects.close", id=held_row["defect"])
    oko.wait_for_delivery(held_row["message"], "refused")
    finish_turn()

    oko.send("far@dev", "ask: true", "--defect", "new")
    sign = oko.wait_for_sign("far@dev", "waiting on a dialog")
    assert not any("Obsolete" in text for text in dev.read_demo_texts(far))
    assert not oko.call("sessions.wait", ids=["lead", "far@dev"], until="idle", timeout=0)["met"]

    def read_continuation():
        actions = oko.get_json("sessions", "control", "run", "--dry-run")["steps"]
        return next((action["text"] for action in actions if sign["command"] in action["text"]), None)

    assert "far@dev" in poll_until(read_continuation)
    assert "exit 0" in run_as_agent(oko, "lead", *shlex.split(sign["command"])[1:])
    assert oko.call("sessions.wait", ids=["lead", "far@dev"], until="idle")["met"]

    # The rulings of this machine apply, also to a text on an item of the host.
    oko.call("rulings.record", text="No SSH.", subjects=["no-ssh"], by="operator")
    remote_defect = dev.call("defects.record", title="Remote")["id"] + "@dev"
    with FakeChatCompletions() as model_server:
        model_server.serve_model(oko, "--daily-unasked", "0")
        model_server.answer = lambda _: {"reason": "It uses SSH.", "conflicts": True, "ruling": "R1"}
        for defect in ("new", remote_defect):
            assert "ruling R1" in oko.run_expecting_error("send", "far@dev", "Use ssh", "--defect", defect)
    assert not any("Use ssh" in row["text"] for row in dev.call("sessions.deliveries")["deliveries"])
    oko.call("sessions.role_clear", id="far@dev")
    dev.wait_until(lambda: list_roles(dev) == {})


def test_a_host_speaks_only_for_its_recorded_executors(oko, hosts):
    script_path = hosts.directory / "script"
    write_script(
        hosts.directory / "ssh", f'exec {sys.executable} -IS {mock_host.__file__} {script_path} "$@"'
    )
    script_path.write_text(json.dumps({"method": "link.rows", "params": {"completesSnapshot": True}}) + "\n")
    team = oko.start_team("near")
    lead, near = team["lead"]["session"], team["near"]["session"]
    senders = {"M1": "operator", "M2": near, "M3": "extra", "M4": "x@box", "M5": "x", "M6": "x"}
    messages = [{"id": key, "sender": sender, "text": f"Text {key}"} for key, sender in senders.items()]
    messages[4]["text"] = "x" * 70_000
    view = dict.fromkeys(("name", "role", "supervisor", "recordedBy", "recordedAt"))
    results = {
        "link.act": {"state": "finished", "outcome": {"result": view | {"session": "x", "executors": []}}},
        "link.settle": {"state": "finished"},
        "link.sync_team": {
            "executors": [{"key": key, "supervisor": "PEER_KEY"} for key in ("x", "extra", near)],
            "messages": messages * 2,
        },
    }
    script_path.with_suffix(".results").write_text(json.dumps(results))
    oko.get_output("hosts", "add", "evil")

    oko.get_output(
        "sessions", "role", "set", "x@evil", "executor", "--supervisor", "lead", "--by", "operator"
    )

    assert list_roles(oko) == {lead: None, near: lead, "x@evil": lead}
    (record,) = oko.call("sessions.deliveries")["deliveries"]
    assert (record["sender"], record["target"]) == ("x@evil", lead)
    assert record["text"].endswith(
        "from agent x@evil (executor); `oko sessions delivery M1` confirms it]\nText M6"
    )
    oko.get_output("hosts", "remove", "evil")
    assert list_roles(oko) == {lead: None, near: lead}
