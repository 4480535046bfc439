"""The CLI, the client and the hook, against a stub service of another version."""

import json
import socketserver
import sqlite3
import tarfile
import threading
from contextlib import closing

import pytest

from oko.client import Client
from oko.core.errors import Refusal
from oko.io.system.files import lock_file
from tests.support.ledger.ledgers import RULE_TEXT, Ledger, run_hook
from tests.support.paths import STORED_HOMES_DIRECTORY
from tests.support.transcripts.writers import ClaudeWriter

STATUS_REPLY = {
    "version": "0.0.1",
    "service": {"pid": 1},
    "keeper": {"pid": 2},
    "terminals": 0,
    "feed": None,
    "actors": [],
}


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            result = STATUS_REPLY if json.loads(line)["method"] == "service.status" else self.server.result
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": 1, "result": result}).encode() + b"\n")


@pytest.fixture
def service(oko):
    """Replies with its `result` to every method but `service.status`. The ledger holds one rule."""
    Ledger(oko).create_rule()
    oko.get_output("down")
    with socketserver.ThreadingUnixStreamServer(str(oko.state / "oko.sock"), Handler) as server:
        server.daemon_threads, server.result = True, {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
    (oko.state / "oko.sock").unlink()


def assert_explains_mismatch(message):
    assert "may have been carried out" in message
    assert "`oko down` and `oko up`" in message


def test_an_unparsable_reply_is_reported_with_its_cause(oko, service):
    for service.result in ({}, None, {"rules": [{}], "changes": 1}):
        for command in ("tasks rules --all", "tasks kind a 1 rule", "hooks install", "sessions terminals"):
            assert_explains_mismatch(message := oko.run_expecting_error(*command.split()))
            assert "The service is Oko 0.0.1" in message
        with pytest.raises(Refusal) as exception_info:
            Client(service.server_address).sessions.terminals()
        assert_explains_mismatch(str(exception_info.value))


def test_a_hook_prints_the_rules_or_the_error(oko, service):
    for service.result in ({}, {"text": ["a list"]}, {"text": "Oko could not read a newer ledger"}):
        assert RULE_TEXT in run_hook(oko)
        assert_explains_mismatch(oko.get_output("hooks", "run", "--socket", service.server_address))


def test_start_and_resume_need_only_the_fields_of_the_first_release(oko, service):
    service.result = {"id": "t1", "name": "a", "harness": "demo", "session": "s1"}
    service.result |= {"worktree": None, "delivery": None, "sent": [], "failed": []}

    for command in ("sessions start --harness demo", "sessions resume a"):
        assert oko.get_output(*command.split()) == "a runs demo in terminal t1, session s1\n"


def test_doctor_reports_the_version_and_opens_no_store(oko, service):
    oko.write("oko.db", "not a database")

    with lock_file(str(oko.state / "service.lock"), timeout_seconds=10.0):
        output = oko.run("doctor").stdout

    assert ("Oko 0.0.1" in output, "oko down && oko up" in output, "oko.db" in output) == (True, True, False)
    (oko.state / "oko.db").unlink()


def test_reading_messages_does_not_migrate_the_registers_of_an_older_service(oko):
    with tarfile.open(STORED_HOMES_DIRECTORY / "0.1.0.tar.xz") as archive:
        archive.extractall(oko.home.parent, filter="data")
    ClaudeWriter(oko.home, "new-session").add_user_message("Hello.").save()

    assert "Hello." in oko.get_output("sessions", "messages", "new-sess")

    with closing(sqlite3.connect(oko.state / "oko.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
