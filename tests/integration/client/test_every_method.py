"""Each method's response from a real service is decoded into its class without loss."""

import json
import os

import attrs
import pytest

from oko.api import OPERATIONS
from oko.client import Client
from oko.io.storage.codec import encode
from tests.support.dashboard.sign_in import SignedInDevice, configure_public_url, parse_ticket
from tests.support.fake_chat_completions import FakeChatCompletions
from tests.support.governance.fleet import NO_CONFLICT_RESPONSE, GitRepository, Team
from tests.support.postgres import Cluster
from tests.support.push_server import run_push_server
from tests.support.transcripts.writers import ClaudeWriter
from tests.support.work import WorkRepository


@pytest.fixture
def decoded_methods(monkeypatch):
    """Returns the set of method names whose responses have been checked."""
    names, original_invoke, call = set(), Client.invoke, Client.call
    results = []

    def record_result(self, method, params):
        results.append(call(self, method, params))
        return results[-1]

    def check_response(self, operation, request):
        response = original_invoke(self, operation, request)
        assert attrs.has(type(response)), operation.name
        assert json.loads(encode(response)) == results[-1], operation.name
        names.add(operation.name)
        return response

    monkeypatch.setattr(Client, "call", record_result)
    monkeypatch.setattr(Client, "invoke", check_response)
    return names


def test_every_response_is_decoded_without_loss(oko, oko_environment, decoded_methods, monkeypatch, hosts):
    monkeypatch.setenv("PATH", oko.env["PATH"])
    with Cluster() as cluster, FakeChatCompletions() as model_server:
        cluster.start()
        previous_writer = ClaudeWriter(oko.home).add_user_message("Hello.").save()
        # So that there is a local ledger to copy.
        oko.get_output("tasks", "sweep", "--session", previous_writer.session)
        monkeypatch.setenv("OKO_DATABASE_URL", url := cluster.create_database())
        oko.env["OKO_DATABASE_URL"] = url
        team, client = Team(oko), Client()
        call_governance_methods(client, team, GitRepository(oko))
        call_terminal_methods(client.sessions, oko)
        call_inbox_methods(client, oko)
        call_ledger_methods(client, model_server)
        call_wait_methods(client, team)
        call_read_methods(client)
        client.sessions.current(cwd=oko.start("d", "--worktree", "d")["worktree"])
        client.work.budget(id="d", budget=5)
        client.work.list()
        call_work_methods(client, oko)
        call_host_methods(client, hosts)
        call_device_methods(client, oko)
        client.sessions.end(id="c")
        oko.register_for_cleanup({"pid": client.sessions.resume(id="c").pid})
        client.sessions.resume_all()
        client.service.end_agents()
        client.service.may_stop()
        client.service.stop()

    assert decoded_methods == OPERATIONS.keys() - {"sessions.attach"}


def call_governance_methods(client, team, repo):
    defects, instructions = client.defects, client.instructions
    repo.create_contested_error(team)
    (contested_error,) = client.scorecard.standing().unresolved
    client.scorecard.resolve(id=contested_error.id, session="a")
    client.scorecard.charge(repo=".", output="nowhere.c:1:1: error: no such thing")
    defect = defects.record(title="It fails", found_in=f"{repo.path}@HEAD").id
    defects.assign(id=defect, owner="a")
    defects.note(id=defect, text="Again.")
    blocker = client.blockers.record(session="b", item="The release", waits_on=defect, reason="It needs that")
    client.blockers.list()
    client.blockers.clear(id=blocker.id)
    defects.repaired(id=defect, revision=f"{repo.path}@HEAD")
    defects.reopen(id=defect, reason="Not so.")
    defects.close(id=defect, reason="Done.")
    defects.withdraw(id=defects.record(title="A mistake").id, reason="Mine.")
    defects.show(id=defect)
    first_instruction, second_instruction = instructions.list().instructions
    instructions.settle(id=first_instruction.id, as_="acted")
    instructions.retract(id=second_instruction.id, reason="Not needed.")
    instructions.show(id=first_instruction.id)


def call_terminal_methods(sessions, oko):
    sessions.delivery(message="M1")
    oko.register_for_cleanup({"pid": sessions.start(harness="demo", cwd=".", name="c").pid})
    sessions.command(id="c", command="/clear")
    sessions.send(id="c", text="A draft")
    sessions.discard(id="c")
    sessions.send(id="c", text="ask: sleep 600", submit=True)
    oko.wait_for_sign("c", "waiting on a dialog")
    sessions.snooze(id="c", seconds=60)
    sessions.keys(id="c", keys=("down",))
    sessions.answer(id="c", decision="allow")
    sessions.cancel(message=sessions.send(id="c", text="Later", submit=True).sent[0].message)
    sessions.interrupt(id="c")
    sessions.wait(until="idle", ids=("c",))
    sessions.rename(id="c", name="c")
    oko.register_for_cleanup({"pid": sessions.restart(id="c", now=True).pid})
    sessions.send_each(ids=("c", "nobody"), text="Hello.")
    sessions.ask(ids=("c", "nobody"), text="say: Yes.")
    sessions.role_set(id="c", role="supervisor", by="operator")
    sessions.role_clear(id="c")
    sessions.control_run(dry_run=True)
    sessions.control_set(on=False)


def call_work_methods(client, oko):
    work_client, project = client.work, WorkRepository(oko)
    project.write_files({".oko.toml": 'verify = "true"\n[agents.member]\nharness = "demo"'})
    work_client.trust(digest=work_client.project().digest)
    oko.register_for_cleanup({"pid": client.team.up(cwd=".").started[0].pid})
    client.team.down(cwd=".")
    (agent,) = work_client.start(cwd=".", text="A task", harnesses=("demo",), name="w").agents
    oko.register_for_cleanup({"pid": agent.pid})
    project.commit_files({"w.txt": "1"}, work_client.checkout(id="w").path)
    work_client.diff(id="w")
    work_client.done(id="w")
    work_client.log(id="w")
    project.git("init", "-q", "--bare", oko.home / "remote")
    project.git("remote", "add", "origin", oko.home / "remote")
    (gh_path := oko.home / "gh").write_text("#!/bin/sh\necho https://example.com/pull/1")
    gh_path.chmod(0o755)
    work_client.pr(id="w", env=oko.env | {"PATH": f"{oko.home}:{oko.env['PATH']}"})
    assert work_client.merge(ids=("w", "nobody")).merged
    assert work_client.remove(ids=("d", "nobody")).removed


def call_device_methods(client, oko):
    configure_public_url(oko)
    pairing = client.devices.pair(read_only=True)
    device = SignedInDevice.redeem_ticket(pairing.port, parse_ticket(pairing.url))
    client.devices.list()
    client.devices.revoke(ids=(device.id,))


def call_host_methods(client, hosts):
    hosts.create_host("dev")
    client.hosts.add(name="dev")
    client.hosts.connect(name="dev")
    client.hosts.list()
    client.hosts.remove(name="dev")
    client.hosts.open_link(protocol=1, version="0", machine="m")


def call_inbox_methods(client, oko):
    oko.start("e", "--text", "say: Finished.")
    oko.wait_until(lambda: any(item.name == "e" for item in client.inbox.list().items))
    client.inbox.read(ids=("e",))
    client.inbox.unread(ids=("e",))
    client.inbox.count()
    client.notify.presence()
    with run_push_server() as push_server:
        config_path = oko.write("config.toml", f'notifyUrls = ["{push_server.build_url("deny")}"]')
        client.notify.test()
        assert client.service.status().push.failures
        config_path.unlink()
    client.usage.report()


def call_ledger_methods(client, model_server):
    tasks = client.tasks
    model_server.answer = lambda data: {"word": data["word"]} if "word" in data else NO_CONFLICT_RESPONSE
    client.model.set(url=model_server.url, model="scripted")
    client.model.probe()
    client.model.show()
    tasks.kind(session="c", number=1, kind="rule")
    tasks.add_rule(text="Be brief.", cwd=".")
    tasks.rules(all=True)
    client.hooks.install(harnesses=("claude",))
    client.hooks.run(harness="claude", cwd=".")
    client.hooks.uninstall(harnesses=("claude",))
    tasks.withdraw(session="c", number=1)
    tasks.kind(session="a", number=1, kind="order")
    tasks.state(session="a", number=1, state="done")
    tasks.map(sessions=("c",))
    tasks.read(waiting=tasks.sweep(all=True).waiting)
    tasks.copy()
    tasks.status()
    client.model.clear()
    ruling = client.rulings.record(text="No ssh.", subjects=("no-ssh",), by="operator")
    client.rulings.list()
    client.rulings.supersede(id=ruling.id)


def call_wait_methods(client, team):
    os.mkfifo("gate")
    team.send_text("b", "run: oko wait -- cat gate")
    with open("gate", "w"):
        client.waits.interrupt(wait=client.waits.list().waits[0].id)


def call_read_methods(client):
    sessions = client.sessions
    for method in (
        sessions.deliveries,
        sessions.handover,
        sessions.messages,
        sessions.page,
        sessions.role_show,
        sessions.screen,
        sessions.timeline,
    ):
        method(id="a")
    sessions.search(words="commit")
    for method in (
        sessions.agents,
        sessions.attention,
        sessions.control_show,
        sessions.harnesses,
        sessions.live,
        sessions.notices,
        sessions.policy_run,
        sessions.roles,
        sessions.terminals,
        sessions.watch,
        client.defects.list,
        client.reflection.report,
        client.work.progress,
        client.service.dashboard,
        client.service.status,
    ):
        method()
    assert client.fleet.agents().sessions[0].machine == client.fleet.attention().agents[0].machine
