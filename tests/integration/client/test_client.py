"""`oko.client`, blocking and under trio."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import trio

from oko.api import OPERATIONS
from oko.client import AsyncClient, Client, NoService, OutcomeUnknown, Refusal, UsageError, events
from oko.core.delivery.state import DeliveryStatus
from oko.core.roles import RoleName
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.usefixtures("oko_environment")


def test_every_operation_is_a_method_under_its_own_name():
    client = Client()

    for name, operation in OPERATIONS.items():
        namespace, verb = name.split(".")
        if name != "sessions.attach":  # it upgrades its connection to a terminal stream
            assert getattr(type(getattr(client, namespace)), verb) is operation


def test_importing_the_client_loads_no_part_of_the_service():
    script = "import sys, oko.client; print(*sys.modules)"

    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout

    assert "oko.api.sessions" in modules
    assert [
        module for module in modules.split() if module.startswith(("oko.actors", "oko.service", "pyghostty"))
    ] == []


def test_the_client_starts_the_service_and_returns_typed_responses(oko):
    client = Client()
    supervisor = client.sessions.start(harness="demo", cwd=".", role=RoleName.SUPERVISOR)
    agent = client.sessions.start(harness="demo", cwd=".", name="a", supervisor=supervisor.name)

    report = client.sessions.send(id="a", text="Go.\nsay: Gone.", defect="new", submit=True)

    assert (agent.cwd, report.sent[0].delivery) == (str(oko.project), DeliveryStatus.SUBMITTED)
    assert client.defects.show(id=report.defect).interventions[0].target == agent.session
    assert [entry.text for entry in client.sessions.messages(id="a").messages][-1] == "Gone."
    oko.wait_for_sign("a", "prose to the operator")
    assert client.sessions.attention().agents[0].signs[0].sign == "stopped with open work"
    assert client.scorecard.standing().sessions
    assert client.service.status().terminals == 2


def test_the_client_raises_typed_errors(oko):
    with pytest.raises(NoService):
        Client("/nowhere").sessions.roles()
    with pytest.raises(UsageError, match="requires <id>"):
        Client().sessions.send(text="Hello.")
    with pytest.raises(Refusal, match="no transcript of session z"), Client().feed(messages=["z"]):
        pass


@pytest.mark.parametrize("corrupt_url", [lambda url: f"{url}0", lambda url: "ws://127.0.0.1:1/feed"])
async def test_a_feed_that_fails_to_open_raises_no_service(oko, monkeypatch, corrupt_url):
    monkeypatch.setattr(events, "get_feed_url", lambda status: corrupt_url(status["feed"]))

    with pytest.raises(NoService, match="did not open"), Client().feed():
        pass
    with pytest.raises(NoService, match="did not open"):
        async with AsyncClient().feed():
            pass


def test_a_response_of_another_version_is_decoded_or_refused(monkeypatch):
    client = Client()
    monkeypatch.setattr(client, "call", lambda *_: {"roles": [], "addedLater": 1})

    assert client.sessions.roles().roles == []
    with pytest.raises(Refusal, match="may be of another version"):
        client.service.status()


def test_a_string_is_rejected_where_a_list_is_expected(oko):
    with pytest.raises(UsageError, match="expected a list"):
        Client().rulings.record(text="Never use ssh.", subjects="ssh", by="operator")
    with pytest.raises(UsageError, match="a list of agents"), Client().feed(messages="parser"):
        pass


def test_paths_and_environment_are_taken_from_the_client_process(oko, monkeypatch):
    oko.get_output("up")
    subprocess.run(["git", "init", "-q"], env=oko.env, check=True)
    client = Client()
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(config_directory := oko.home / "moved"))
    config_directory.mkdir()

    client.hooks.install(harnesses=("claude",))

    assert (config_directory / "settings.json").exists()
    assert client.hooks.install(harnesses=("claude",), here=".", dry_run=True).repository.startswith(
        str(oko.project)
    )
    assert client.sessions.start(harness="demo", cwd=Path()).cwd == str(oko.project)
    assert client.sessions.start(harness="demo", cwd="~").cwd == str(oko.home)
    monkeypatch.setenv("OKO_DATABASE_URL", "postgresql://127.0.0.1/another")
    with pytest.raises(Refusal, match="the running service uses its local ledger"):
        client.tasks.rules(all=True)


def test_a_session_is_forbidden_the_feed(oko):
    program = (
        "from oko.client import *\ntry: Client().feed().__enter__()\nexcept "
        "Forbidden: print('for' + 'bidden')"
    )
    (oko.project / "program.py").write_text(program)
    oko.start("a", "--text", f"run: {sys.executable} program.py")
    oko.get_output("sessions", "wait", "a", "--until", "idle")

    assert "forbidden" in oko.get_output("sessions", "messages", "a", "--kind", "tool_result")


def test_the_blocking_feed_yields_every_event_type_and_raises_when_the_service_stops(oko):
    oko.start_team("a")
    expected_types, received_types = (
        {
            event_type
            for event_type in events.Event.__subclasses__()
            if event_type is getattr(events, event_type.__name__)
        }
        - {events.HostChanged},  # it needs a host; tests/integration/hosts has it
        set(),
    )
    with Client().feed(messages=["a"], screens=["a"]) as feed:
        oko.send("a", "Go.", "--defect", "new")
        oko.wait_for_sign("a", "stopped with open work")  # else it may clear before any ranking includes it
        oko.get_output("sessions", "role", "clear", "a")
        while received_types != expected_types:
            received_types.add(type(next(feed)))

        oko.get_output("down")
        with pytest.raises(NoService):
            list(feed)


async def test_async_calls_run_concurrently_and_a_wait_can_be_cancelled(oko):
    client = AsyncClient()
    async with trio.open_nursery() as nursery:
        for name in "abc":
            nursery.start_soon(lambda name=name: client.sessions.start(harness="demo", cwd=".", name=name))

    async with client.feed(messages=["a"]) as feed:
        await client.sessions.send(id="a", text="run: sleep 600", submit=True)
        async for event in feed:
            if isinstance(event, events.Messages):
                break
    with trio.move_on_after(0.2) as cancel_scope:
        await client.sessions.wait(until="idle", ids=("a",))

    assert event.messages[0].text == "run: sleep 600"
    assert cancel_scope.cancelled_caught
    with pytest.raises(Refusal, match="no transcript"):
        async with client.feed(messages=["nobody"]):
            pass


def test_mypy_checks_argument_and_response_types(oko):
    (oko.project / "program.py").write_text(
        "from oko.client import AsyncClient, Client\n"
        "reveal_type(Client().sessions.send(id='a', text='b').sent[0].delivery)\n"
        "async def main() -> None:\n"
        "    reveal_type((await AsyncClient().sessions.roles()).roles[0].role)\n"
        "Client().sessions.send(txet='b')\n"
    )
    root = REPOSITORY_ROOT

    output = subprocess.run(
        [sys.executable, "-m", "mypy", oko.project / "program.py"], cwd=root, capture_output=True, text=True
    ).stdout

    assert 'Revealed type is "oko.core.delivery.state.DeliveryStatus"' in output
    assert 'Revealed type is "oko.core.roles.RoleName | None"' in output
    assert 'Unexpected keyword argument "txet"' in output


def call_under_trio(method, params):
    return trio.run(AsyncClient().acall, method, params)


@pytest.mark.parametrize("call", [Client().call, call_under_trio], ids=["blocking", "trio"])
def test_a_long_wait_continues_while_the_service_responds_and_calls_fail_when_it_is_suspended(
    oko, monkeypatch, call
):
    oko.start("a")
    service = psutil.Process(oko.call("service.status")["service"]["pid"])

    monkeypatch.setenv("OKO_TIMEOUTS", "liveness=6")
    assert call("sessions.wait", {"ids": ["a"], "until": "attention", "timeout": 7})["timeout"] == 7

    monkeypatch.setenv("OKO_TIMEOUTS", "liveness=0.5")
    service.suspend()
    try:
        for text in ("Short.", "Too long for the socket's buffer. " * 30_000):
            with pytest.raises(OutcomeUnknown, match=f"process {service.pid}, is stopped or unresponsive"):
                call("sessions.send", {"id": "a", "text": text})
    finally:
        service.resume()
