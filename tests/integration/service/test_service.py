"""`up`, `down`, `status`, the socket, and the unit files."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from oko.cli import command_registry
from tests.support.oko import Oko
from tests.support.polling import poll_until
from tests.support.service.service import find_non_private_paths
from tests.support.systemd import FakeSystemd


def test_a_repeated_up_command_starts_no_second_service(oko):
    assert "no Oko service is running" in oko.run_expecting_error("status")

    replies = [
        json.loads(up_process.communicate()[0])
        for up_process in [oko.spawn("up", "--json") for _ in range(4)]
    ]

    assert len({reply["service"]["pid"] for reply in replies}) == 1
    assert not oko.get_json("up")["started"]
    assert "already runs" in oko.run_expecting_error("up", "--foreground")
    assert {"roles", "work", "policy", "broker"} <= {
        actor["name"] for actor in oko.get_json("status")["actors"]
    }
    assert oko.get_json("down")["stopped"]
    assert not oko.get_json("down")["stopped"]


def test_a_long_home_path_with_spaces_works_and_its_state_is_private(tmp_path):
    with Oko(tmp_path, "a long home " * 12) as oko:
        assert oko.start("a", "--text", "Hello.")["delivery"] == "submitted"

        assert find_non_private_paths(oko.state) == {}


def test_an_unresponsive_explicit_socket_is_refused(oko):
    assert "no Oko service answers at /nowhere" in oko.run_expecting_error(
        "sessions", "role", "list", "--socket", "/nowhere"
    )
    assert not oko.state.exists()


def test_a_command_that_needs_no_terminal_starts_no_service(oko):
    assert oko.get_json("defects", "record", "--title", "It fails")["id"] == "D1"
    assert oko.get_json("sessions", "terminals") == {"terminals": []}
    assert "no Oko service is running" in oko.run_expecting_error("status")


@pytest.mark.parametrize("has_service", [False, True])
def test_a_corrupt_register_is_reported_and_never_written(oko, has_service):
    oko.get_json("defects", "record", "--title", "It fails")
    (database := oko.state / "oko.db").write_text("garbage" * 100)
    if has_service:
        oko.get_output("up")

    for argv in (
        ("defects", "list"),
        ("defects", "record", "--title", "x"),
        ("sessions", "start", "--harness", "demo"),
    ):
        assert f"the registers in {database} cannot be read" in oko.run_expecting_error(*argv)
    oko.get_output("down")
    assert database.read_text() == "garbage" * 100


def test_an_invalid_configuration_is_reported_with_its_path(oko):
    path = oko.write("config.toml", "supervisorsAnswer = 'yes'")

    for argv in (("up",), ("sessions", "agents")):
        assert f"{path} cannot be read: expected true or false" in oko.run_expecting_error(*argv)


def test_a_thin_command_imports_neither_trio_nor_attrs(oko):
    oko.start_team("a")
    for argv in (
        ("role", "list"),
        ("attention",),
        ("agents",),
        ("send", "lead", "--text", "Hi.", "--submit"),
    ):
        import_profile = oko.run("sessions", *argv, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        imported_modules = {line.rpartition("|")[2].strip() for line in import_profile.splitlines()}
        assert "oko.io.rpc.connection" in imported_modules
        assert imported_modules.isdisjoint({"trio", "attr", "attrs", "typing"})


def test_only_a_cli_with_a_program_or_data_has_its_driver_imported(oko):
    def list_drivers(import_profile):
        return set(re.findall(r"oko\.harness\.(\w+)\.(?:driver|decoder|database)", import_profile))

    log_path = oko.state / "logs/service.err"
    env = {"PYTHONPROFILEIMPORTTIME": "1", "PATH": str(oko.project)}
    assert list_drivers(oko.run("sessions", "agents", env=env).stderr) == set()
    (oko.project / "codex").touch(mode=0o755)
    (oko.home / ".pi/agent/sessions").mkdir(parents=True)

    oko.get_output("up", env=env)
    oko.start("a")

    poll_until(lambda: "oko.harness.pi.hooks" in log_path.read_text(), "the import of the last harness")
    assert list_drivers(log_path.read_text()) == {"codex", "demo", "pi"}


def test_no_command_module_imports_attrs_trio_or_typing():
    modules = sorted({command.module for command in command_registry.list_commands()})
    script = f"import sys, oko.cli.main, {', '.join(modules)}; print(*sys.modules)"

    loaded_modules = subprocess.check_output([sys.executable, "-I", "-c", script], env={}, text=True).split()

    assert {"attrs", "trio", "typing"}.isdisjoint(loaded_modules)


@pytest.mark.linux
def test_install_writes_a_unit_whose_restart_preserves_the_agents(oko):
    systemd = FakeSystemd(oko)
    oko.env["API_KEY"] = "made-up-secret"
    agent = oko.start("a")

    path = oko.home / ".config/systemd/user/oko.service"
    assert oko.get_json("service", "install")["unit"] == str(path)

    unit = dict(line.split("=", 1) for line in path.read_text().splitlines() if "=" in line)
    assert unit["KillMode"] == "process"
    assert "made-up-secret" not in path.read_text()
    with subprocess.Popen(shlex.split(unit["ExecStart"]), env=oko.env, stdout=subprocess.PIPE) as service:
        service.stdout.readline()
        assert oko.get_terminal("a")["pid"] == agent["pid"]
        service.terminate()
    assert service.returncode == 0
    oko.get_output("service", "uninstall")
    assert not path.exists()
    calls = ["daemon-reload", "enable --now oko.service", "disable --now oko.service"]
    assert systemd.calls_file.read_text().splitlines() == [f"--user {call}" for call in calls]
    assert oko.send("a", "Still there?")["delivery"] == "submitted"
