"""What Oko requires of systemd, SQLite and an agent's sandbox."""

import json
import sqlite3

import pytest

from tests.support.systemd import FakeSystemd
from tests.support.transcripts.writers import ClaudeWriter

UNIT_PATH = ".config/systemd/user/oko.service"


def get_check_results(oko):
    (results,) = (
        item for item in json.loads(oko.run("doctor", "--json").stdout).values() if isinstance(item, list)
    )
    return {item["detail"]: item["status"] for item in results}


def patch_interpreter(oko, source):
    """Runs `source` at the start of each of Oko's Python processes."""
    (oko.project / "sitecustomize.py").write_text(source)
    oko.env["PYTHONPATH"] = str(oko.project)


@pytest.mark.linux
def test_install_enables_lingering_and_doctor_reports_its_loss(oko):
    systemd = FakeSystemd(oko)

    result = oko.get_json("service", "install")

    assert systemd.linger_file.read_text() == "Linger=yes\n"
    assert result["lingering"] is True
    assert not any("lingering" in detail for detail in get_check_results(oko))
    systemd.linger_file.write_text("Linger=no\n")
    assert [status for detail, status in get_check_results(oko).items() if "lingering" in detail] == [
        "problem"
    ]


@pytest.mark.linux
def test_install_has_no_effect_if_lingering_is_denied(oko):
    systemd = FakeSystemd(oko, allows_lingering=False)

    refusal = oko.run_expecting_error("service", "install")

    assert "Access denied" in refusal
    assert "sudo loginctl enable-linger" in refusal
    assert not (oko.home / UNIT_PATH).exists()
    assert not systemd.calls_file.exists()


@pytest.mark.linux
def test_install_works_when_logind_does_not_respond(oko):
    FakeSystemd(oko, allows_lingering=False).linger_file.unlink()

    assert "sudo loginctl enable-linger" in oko.get_output("service", "install")
    assert (oko.home / UNIT_PATH).exists()


def test_doctor_shows_the_sqlite_version(oko):
    assert get_check_results(oko)[f"SQLite {sqlite3.sqlite_version}, with JSON1 and FTS5"] == "ok"


def test_every_store_refuses_an_old_sqlite(oko):
    ClaudeWriter(oko.home, "one").add_user_message("word").save()
    patch_interpreter(
        oko, "import sqlite3 as s; s.sqlite_version, s.sqlite_version_info = '3.34.1', (3, 34, 1)"
    )

    for command in ("defects record --title Broken", "sessions search word", "tasks kind one 1 order"):
        assert "needs SQLite 3.35 or later" in oko.run_expecting_error(*command.split()), command
    assert [status for detail, status in get_check_results(oko).items() if "3.34.1" in detail] == ["problem"]
    assert not list(oko.state.glob("*.db"))


def test_without_fts5_only_search_is_refused(oko):
    patch_interpreter(
        oko,
        "import functools, sqlite3\n"
        "class Connection(sqlite3.Connection):\n"
        "    def execute(self, sql, *args): return super().execute(sql.replace('fts5', 'absent'), *args)\n"
        "    def executescript(self, sql): return super().executescript(sql.replace('fts5', 'absent'))\n"
        "sqlite3.connect = functools.partial(sqlite3.connect, factory=Connection)\n",
    )
    ClaudeWriter(oko.home, "one").add_user_message("word").save()

    assert "without FTS5" in oko.run_expecting_error("sessions", "search", "word")
    assert [
        agent["session"] for agent in oko.get_json("sessions", "agents", "--hours", 10**5)["sessions"]
    ] == ["one"]
    oko.get_output("defects", "record", "--title", "Broken")


def test_a_blocked_socket_error_includes_the_setting_of_claudes_linux_sandbox(oko):
    patch_interpreter(
        oko,
        "import _socket\n"
        "class Blocked(_socket.socket):\n"
        "    def connect(self, path): raise PermissionError(1, 'Operation not permitted')\n"
        "_socket.socket = Blocked\n",
    )

    assert "sandbox.network.allowAllUnixSockets" in oko.run_expecting_error("defects", "list")
