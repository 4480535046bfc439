"""Commands on `NAME@HOST`, through a real sshd."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

from oko.client import Client, events
from oko.harness.demo.driver import DemoDriver
from tests.support.agent_shell import run_as_agent, run_command
from tests.support.hosts.cluster import generate_key, write_script
from tests.support.oko import OKO_PATH
from tests.support.polling import poll_until
from tests.support.pty_terminal import PtyTerminal
from tests.support.work import WorkRepository


def test_the_everyday_commands_reach_the_agents_of_several_hosts(oko, hosts):
    dev = hosts.add_host("dev", "RequestTTY force", "RemoteCommand false", shell=shutil.which("fish"))
    box = hosts.add_host("box")
    agents = [(machine, machine.start("a")["session"]) for machine in (oko, dev, box)]
    oko.wait_until(lambda: len(oko.call("sessions.live")["sessions"]) == 3)

    rows = oko.get_json("ls")["sessions"]
    assert {(row["name"], row["host"]) for row in rows} == {("a", None), ("a@dev", "dev"), ("a@box", "box")}
    report = json.loads(oko.run("send", "a,a@dev,nobody@dev,a@box", "say: zebra", "--json").stdout)
    assert {row["name"]: row["delivery"] for row in report["sent"]} == dict.fromkeys(
        ("a", "a@dev", "a@box"), "submitted"
    )
    assert [row["target"] for row in report["failed"]] == ["nobody@dev"]
    assert [machine.read_demo_texts(session) for machine, session in agents] == [["say: zebra"]] * 3
    assert {oko.get_delivery(row["message"])["delivery"] for row in report["sent"]} == {"submitted"}
    replies = oko.get_json("ask", "a@dev,a", "say: Yes.")["replies"]
    assert [(reply["name"], reply["text"]) for reply in replies] == [("a@dev", "Yes."), ("a", "Yes.")]
    assert {match["host"] for match in oko.get_json("sessions", "search", "zebra")["matches"]} == {
        None,
        "dev",
        "box",
    }
    assert {row["host"] for row in oko.get_json("usage")["rows"]} == {None, "dev", "box"}
    assert {row["host"] for row in oko.get_json("usage", "--local")["rows"]} == {None}
    assert "zebra" in oko.get_output("sessions", "messages", "a@box")

    oko.get_output("send", "a@dev", "ask: true")
    item = oko.wait_until(
        lambda: next((item for item in oko.call("inbox.list")["items"] if item["dialog"]), None)
    )
    assert item["command"] == f"oko answer a@dev allow --dialog {item['dialog']['id']}"
    assert oko.get_json("next")["item"]["id"] == item["id"]
    assert oko.get_json("status", "--line")["counts"]["permission"] == 1
    assert oko.get_json("inbox", "read", item["id"])["items"][0]["read"]
    assert "Allowed this once" in oko.get_output(*item["command"].split()[1:])
    assert "you: say: zebra" in oko.wait_for_screen("a@box", "zebra")
    with oko.open_feed() as feed:
        assert {agent["host"] for agent in feed.snapshot["agents"]} == {None, "dev", "box"}
        feed.request("feed.subscribe", id="a@box", to="styled")
        assert feed.wait_until(lambda event: event["type"] == "styled")["screen"]["rows"][0][0]["text"]
    poll_until(lambda: oko.get_output("sessions", "names").split() == ["a", "a@box", "a@dev"])
    assert [row["name"] for row in oko.get_json("end", "a@dev", "a@box")["ended"]] == ["a@dev", "a@box"]
    assert (dev.proxy.connection_count, box.proxy.connection_count) == (1, 1)


def test_a_task_on_a_host_goes_from_new_to_a_merge_with_that_machines_environment(oko, hosts):
    dev = hosts.add_host("dev")
    (dev.home / ".profile").write_text("echo Hello; export ORIGIN=profile")
    project = WorkRepository(dev).initialize_repository()

    task = "run: echo $ORIGIN$SECRET > a.txt && git add a.txt && git commit -qm A"
    arguments = ("--host", "dev", "new", task, "--harness", "demo", "--name", "task", "--cwd", "project")
    (agent,) = oko.get_json(*arguments, env={"SECRET": "local"})["agents"]
    oko.get_output("sessions", "wait", "task@dev", "--until", "idle")

    assert (agent["name"], agent["work"]) == ("task@dev", "D1@dev")
    record = oko.get_delivery(agent["sent"][0]["message"])
    assert (record["id"], record["target"], record["delivery"]) == ("M1", agent["session"], "submitted")
    assert "+profile\n" in oko.get_output("diff", "task@dev")
    oko.wait_until(lambda: [row["id"] for row in oko.call("work.list")["items"]] == ["D1@dev"])
    result = oko.run("exec", "task@dev", "--", "sh", "-c", "cat - a.txt; exit 3", input="it's $HOME\n")
    assert (result.returncode, result.stdout) == (3, "it's $HOME\nprofile\n")
    oko.get_output("done", "task@dev")
    report = json.loads(oko.run("merge", "task@dev", "nobody", "--json").stdout)
    assert [[row["name"] for row in report[key]] for key in ("merged", "failed")] == [
        ["task@dev"],
        ["nobody"],
    ]
    assert (project.path / "a.txt").read_text() == "profile\n"


@pytest.mark.timeouts(agent_start=0.2)
def test_the_record_of_a_task_follows_an_agent_that_becomes_ready_later(oko, hosts):
    dev = hosts.create_host("dev")
    os.mkfifo(gate := dev.home / "gate")
    script_path = write_script(dev.home / "slow", f'cat {gate}; exec {shlex.join(DemoDriver.command)} "$@"')
    dev.write("config.toml", f'[harness.demo]\ncommand = ["{script_path}"]')
    dev.get_output("up")
    oko.get_output("hosts", "add", "dev")
    WorkRepository(dev).initialize_repository()

    oko.get_output("new", "Late", "--harness", "demo", "--name", "task@dev", "--cwd", "project")
    dev.register_for_cleanup(dev.get_terminal("task"))
    assert oko.get_delivery("M1")["delivery"] == "queued"
    gate.write_text("")

    oko.wait_for_delivery("M1", "submitted")
    assert oko.get_delivery("M1")["target"] == f"{dev.get_terminal('task')['session']}@dev"


def test_attach_uses_the_master_connection_and_a_session_only_reads(oko, hosts):
    dev = hosts.add_host("dev")
    session = dev.start("a")["session"]
    oko.start("local")

    with PtyTerminal.run_oko(oko, "attach", "a@dev") as terminal:
        terminal.wait_until_displayed("Oko's demo agent")
        terminal.write(b"hello\r")
        terminal.wait_until_displayed("you: hello")
        terminal.write(b"\x1c")
        assert terminal.wait_for_exit() == 0
        assert b"`oko sessions attach a@dev` returns" in terminal.output
    with PtyTerminal.run_oko(oko, "attach", "nobody@dev") as terminal:
        assert terminal.wait_for_exit() == 1
        assert re.search(b"on dev: .*nobody", terminal.output)

    assert "you: hello" in run_as_agent(oko, "local", "sessions", "screen", "a@dev")
    for command_line in ("send a@dev Hi", "end a@dev", "attach a@dev", "--host dev ls", "new --host dev"):
        assert " may not call " in run_as_agent(oko, "local", *command_line.split()), command_line
    assert dev.read_demo_texts(session) == ["hello"]
    handshake = {
        "id": 1,
        "method": "hosts.open_link",
        "params": {"protocol": 1, "version": "", "machine": ""},
    }
    (dev.project / "request").write_text(json.dumps(handshake) + "\n")
    request = (
        "{ cat request; until [ -s reply ]; do sleep 0.05; done; }"  # the relay exits at the end of stdin
    )
    run_command(dev, "a", f"{request} | {OKO_PATH} hosts relay > reply")
    assert "only the operator may call" in (dev.project / "reply").read_text()
    assert dev.proxy.connection_count == 1


def test_hosts_add_names_what_is_wrong(oko, hosts):
    dev = hosts.add_host("dev")
    hosts.create_host("box")
    old_path = write_script(hosts.directory / "old oko", "echo 'oko takes up or down; got hosts' >&2; exit 2")
    own_path = write_script(hosts.directory / "own", f'HOME={oko.home} exec {OKO_PATH} "$@"')
    (dev.home / "oko").symlink_to(OKO_PATH)

    def add_host(*arguments, code=1):
        return oko.run_expecting_error("hosts", "add", "other", *arguments, code=code)

    assert "cannot begin with '-'" in add_host("--", "-oProxyCommand=true", code=2)
    assert "uv tool install" in add_host("box", "--command", "~/missing; true")
    assert "too old" in add_host("box", "--command", old_path)
    assert "this machine's own Oko" in add_host("box", "--command", own_path)
    assert "the same Oko as the host dev" in add_host("dev", "--command", "~/oko")
    with Client(str(oko.state / "oko.sock")).feed() as feed:
        assert next(feed).hosts == [events.HostLink("dev", True, None)]
        oko.get_output("hosts", "remove", "dev")
        assert next(event for event in feed if isinstance(event, events.HostChanged)).host is None
    assert oko.get_json("hosts", "list") == {"hosts": []}


def test_only_a_command_at_a_terminal_prompts_and_a_service_restart_needs_no_login(oko, hosts):
    dev = hosts.create_host("dev")
    dev.get_output("up")
    key_path = hosts.directory / "dev.key"
    subprocess.run(["ssh-keygen", "-qp", "-a1", "-P", "", "-N", "factor", "-f", key_path], check=True)
    askpass_path = write_script(hosts.directory / "askpass", f"touch {hosts.directory}/asked; echo factor")
    oko.get_output("up", env={"SSH_ASKPASS": str(askpass_path), "SSH_ASKPASS_REQUIRE": "force"})

    def log_in(verb):
        with PtyTerminal.run_oko(oko, "hosts", verb, "dev") as terminal:
            terminal.wait_until_displayed("passphrase")
            terminal.write(b"factor\n")
            assert terminal.wait_for_exit() == 0

    log_in("add")
    dev.proxy.cut()
    dev.proxy.restore()
    oko.wait_until(lambda: "run `oko hosts connect dev`" in (hosts.get_host("dev")["cause"] or ""))
    log_in("connect")
    oko.get_output("down")
    assert oko.get_json("hosts", "list")["hosts"][0]["connected"]
    assert not (hosts.directory / "asked").exists()


def test_a_forwarded_ssh_agent_stays_usable_across_logins(oko, hosts):
    socket_path = hosts.directory / "agent.sock"
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket_path], stdout=subprocess.PIPE) as ssh_agent:
        try:
            ssh_agent.stdout.readline()
            key_path = generate_key(hosts.directory / "forwarded")
            subprocess.run(["ssh-add", "-q", key_path], env={"SSH_AUTH_SOCK": socket_path}, check=True)
            dev = hosts.add_host("dev", f"ForwardAgent {socket_path}")
            oko.get_output("sessions", "start", "--harness", "demo", "--name", "a@dev", "--cwd", "project")
            keys = run_command(dev, "a", "ssh-add -l")

            dev.proxy.cut()
            hosts.wait_for_link("dev", connected=False)
            dev.proxy.restore()
            hosts.wait_for_link("dev", connected=True)

            assert "ED25519" in keys
            assert poll_until(lambda: run_command(dev, "a", "ssh-add -l || true") == keys)
        finally:
            ssh_agent.terminate()
