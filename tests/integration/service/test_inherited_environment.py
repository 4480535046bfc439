"""What agents and the service's other children inherit from the operator's environment."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.agent_shell import create_fifo, run_command, start_command
from tests.support.oko import Oko
from tests.support.polling import poll_until

OKO_VARIABLES = {
    "OKO_DATABASE_URL": "postgresql://oko:secret@127.0.0.1:1/oko",
    "OKO_MODEL_AGENT_ID": "secret",
    "OKO_MODEL_AGENT_AUTH_SECRET": "secret",
    "OKO_MACHINE": "secret",
}
CONNECT_SCRIPT = (
    "import os, socket; peer = socket.socket(socket.AF_UNIX); "
    "peer.connect(os.environ['SSH_AUTH_SOCK']); print(peer.getpeername())"
)


def write_environment_dumper(oko, name):
    """Returns the paths of a new program and of the file to which it writes its environment."""
    program, output = oko.project / name, oko.project / f"{name}.env"
    program.write_text(f"#!/bin/sh\nenv >{output}.new; mv {output}.new {output}\n")
    program.chmod(0o700)
    return program, output


def test_no_child_inherits_okos_own_variables(oko):
    programs = {name: write_environment_dumper(oko, name) for name in ("agent", "notify", "model")}
    paths = {name: json.dumps([str(program)]) for name, (program, _) in programs.items()}
    oko.write("config.toml", f"notify = {paths['notify']}\n[harness.claude]\ncommand = {paths['model']}")
    oko.env |= OKO_VARIABLES | {"PROJECT_KEY": "kept"}

    oko.start("a", "--text", f"run: {programs['agent'][0]}\nask: true")
    oko.run("model", "set", "--harness", "claude")
    oko.run("model", "probe")

    for name, (_, output) in programs.items():
        poll_until(output.exists, f"the {name} program to run")
        assert "PROJECT_KEY=kept" in output.read_text()
        assert "secret" not in output.read_text(), name


def test_the_model_key_is_withheld_from_an_agent_but_serves_its_commands_with_no_service(oko, judge):
    oko.get_output("up")
    oko.env["JUDGE_KEY"] = "secret"
    judge.serve_model(oko, "--key-env", "JUDGE_KEY")
    oko.start("a")
    assert "secret" not in run_command(oko, "a", "env")
    gate = create_fifo(oko)
    wait_for_command = start_command(oko, "a", f"cat {gate}; oko model show --json")

    with open(gate, "w"):
        oko.get_output("down")

    assert json.loads(wait_for_command()[1])["hasKey"] is True


def add_key(oko, login, key):
    """Loads the throwaway key named `key`, which is generated on its first use."""
    if not (path := oko.home / f"{key}.key").exists():
        subprocess.run(
            ["ssh-keygen", "-qt", "ed25519", "-N", "", "-C", key, "-f", path], env=oko.env, check=True
        )
    subprocess.run(["ssh-add", "-q", path], env=oko.env | login, check=True)


@contextmanager
def open_login(oko, name, keys=("personal",), *, preserves_socket_file=False):
    """Yields the variables of a login whose `ssh-agent` offers `keys` until the block exits."""
    login = {"SSH_AUTH_SOCK": str(oko.home / name)}
    command = ["ssh-agent", "-D", "-s", "-a", login["SSH_AUTH_SOCK"]]
    with subprocess.Popen(command, env=oko.env, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()  # printed once it listens
            for key in keys:
                add_key(oko, login, key)
            yield login
        finally:
            process.kill()
    if not preserves_socket_file:
        os.unlink(login["SSH_AUTH_SOCK"])


@contextmanager
def open_unresponsive_socket(oko, backlog=64):
    """Yields the variables of a login whose socket never replies, as when its SSH connection hangs."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := str(oko.home / "silent"))
        listener.listen(backlog)
        yield {"SSH_AUTH_SOCK": path}


def list_agent_keys(oko, name="a"):
    """Returns the comments of the keys that agent `name` can use."""
    lines = run_command(oko, name, "ssh-add -L 2>/dev/null || true").splitlines()
    return {line.split()[-1] for line in lines if line.startswith("ssh-")}


def find_agent_socket(oko, setup_command="true", name="a"):
    """Returns the name of the socket that agent `name` connects to. The send has no SSH_AUTH_SOCK."""
    fifo = create_fifo(oko)
    oko.send(name, f"run: {setup_command}; {shlex.join([sys.executable, '-c', CONNECT_SCRIPT])} >{fifo} 2>&1")
    return os.path.basename(fifo.read_text().strip())


def read_agent_variable(oko, name="a"):
    return run_command(oko, name, "printenv SSH_AUTH_SOCK").strip()


@pytest.mark.parametrize("preserves_socket_file", [False, True])
def test_an_agent_receives_the_operators_latest_socket_once_its_own_is_closed(oko, preserves_socket_file):
    with open_login(oko, "first", preserves_socket_file=preserves_socket_file) as first_login:
        oko.start("a", env=first_login)
        link = read_agent_variable(oko)
        assert find_agent_socket(oko) == "first"

    with open_login(oko, "second") as second_login:
        oko.get_output("sessions", "send", "a", "--submit", "--text", "Hello.", env=second_login)
        assert find_agent_socket(oko) == "second"

        oko.get_output("sessions", "agents", env=first_login)
        oko.get_output("sessions", "agents", env={"SSH_AUTH_SOCK": link})
        assert find_agent_socket(oko) == "second"

        with open_login(oko, "third") as third_login:
            assert (
                find_agent_socket(oko, f"SSH_AUTH_SOCK={third_login['SSH_AUTH_SOCK']} oko status") == "second"
            )
            oko.get_output("down")
            oko.get_output("defects", "list", env=third_login)
            assert find_agent_socket(oko) == "third"

        poll_until(Path(link).exists, "the link to fall back")
        assert find_agent_socket(oko) == "second"


def test_each_agent_retains_the_socket_from_its_launch(oko):
    with open_login(oko, "dead", preserves_socket_file=True) as closed_login:
        oko.get_output("up", env=closed_login)
        oko.get_output("sessions", "agents", env=closed_login)
    unchanged_values = {"null": "/dev/null", "stale": closed_login["SSH_AUTH_SOCK"]}
    with open_login(oko, "main") as main:
        with open_login(oko, "deploy", ["deploy"]) as deploy_login:
            oko.start("normal", env=main)
            oko.start("a", env=deploy_login)
            assert find_agent_socket(oko, name="normal") == "main"
            for name, value in unchanged_values.items():
                oko.start(name, env={"SSH_AUTH_SOCK": value})
            oko.get_output("sessions", "agents", env=main)

            assert find_agent_socket(oko) == "deploy"
            assert {name: read_agent_variable(oko, name) for name in unchanged_values} == unchanged_values

        with open_login(oko, "deploy", ["deploy"]):
            assert find_agent_socket(oko) == "deploy"


@pytest.mark.parametrize("preserves_socket_file", [False, True])
def test_an_agent_with_a_deploy_key_receives_no_key_when_its_socket_stops(oko, preserves_socket_file):
    with open_login(oko, "deploy", ["deploy"], preserves_socket_file=preserves_socket_file) as deploy_login:
        oko.start("a", env=deploy_login)
        assert list_agent_keys(oko) == {"deploy"}

    with open_login(oko, "main", ["deploy", "personal"]) as main:
        oko.get_output("sessions", "agents", env=main)
        assert list_agent_keys(oko) == set()

        with open_login(oko, "replacement", ["deploy"]) as replacement:
            for login in (replacement, main):
                oko.get_output("sessions", "agents", env=login)
            assert list_agent_keys(oko) == {"deploy"}


def test_a_substitute_socket_is_dropped_once_it_offers_another_key(oko):
    with open_login(oko, "first", ["deploy", "staging"]) as first_login:
        oko.start("a", env=first_login)
    link = Path(read_agent_variable(oko))

    with open_login(oko, "second", ["deploy"]) as second_login:
        oko.get_output("sessions", "agents", env=second_login)
        assert list_agent_keys(oko) == {"deploy"}

        add_key(oko, second_login, "personal")

        poll_until(lambda: not link.exists(), "the service to reset the link")
        assert list_agent_keys(oko) == set()


def test_a_socket_with_no_keys_is_neither_a_substitute_nor_substituted(oko):
    with open_login(oko, "first") as first_login, open_login(oko, "keyless", []) as keyless_login:
        oko.start("a", env=first_login)
        oko.start("b", env=keyless_login)

    with open_login(oko, "unloaded", []) as unloaded_login:
        oko.get_output("sessions", "agents", env=unloaded_login)
        assert not any(os.path.exists(read_agent_variable(oko, name)) for name in "ab")

    with open_login(oko, "second") as second_login:
        oko.get_output("sessions", "agents", env=second_login)
        assert [list_agent_keys(oko, name) for name in "ab"] == [{"personal"}, set()]


def test_a_later_start_from_the_same_socket_has_its_own_allowed_keys(oko):
    with open_login(oko, "first", ["deploy"]) as first_login:
        oko.start("a", env=first_login)
        add_key(oko, first_login, "personal")
        oko.start("b", env=first_login)

    with open_login(oko, "second", ["deploy", "personal"]) as second_login:
        oko.get_output("sessions", "agents", env=second_login)
        assert [list_agent_keys(oko, name) for name in "ab"] == [set(), {"deploy", "personal"}]


def test_a_socket_that_never_replies_is_skipped(oko):
    with open_login(oko, "first") as first_login:
        oko.start("a", env=first_login)

    with open_login(oko, "second") as second_login, open_unresponsive_socket(oko) as unresponsive_socket:
        for login in (second_login, unresponsive_socket):
            oko.get_output("sessions", "agents", env=login)

        assert find_agent_socket(oko) == "second"


@pytest.mark.linux
def test_a_socket_with_a_full_backlog_is_not_replaced(oko):
    with open_login(oko, "main") as main, open_unresponsive_socket(oko, backlog=0) as deploy_login:
        oko.start("a", env=deploy_login)
        oko.get_output("sessions", "agents", env=main)

        assert os.readlink(read_agent_variable(oko)) == deploy_login["SSH_AUTH_SOCK"]


def test_an_agent_follows_the_latest_socket_under_a_home_too_long_for_an_address(oko):
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        root = Path(directory).resolve()
        with Oko(root, home="h" * (83 - len(str(root)))) as nested_oko:
            with open_login(oko, "first") as first_login:
                nested_oko.start("a", env=first_login)
            alias_directory = Path(read_agent_variable(nested_oko)).parent
            with open_login(oko, "second") as second_login:
                nested_oko.get_output("sessions", "terminals", env=second_login)
                assert find_agent_socket(nested_oko) == "second"
            assert alias_directory.stat().st_mode & 0o777 == 0o700

            nested_oko.get_output("sessions", "end", "a")
            poll_until(lambda: not alias_directory.exists(), "the alias's removal")


def test_a_link_is_removed_once_its_socket_is_deleted_and_all_agents_have_exited(oko):
    with open_login(oko, "main") as main:
        oko.start("a", env=main)
        link = Path(read_agent_variable(oko))
    oko.get_output("sessions", "end", "a")

    poll_until(lambda: not list(link.parent.iterdir()), "the link's removal")


def test_start_and_resume_refuse_a_database_that_the_service_does_not_use(oko):
    oko.start("a")
    oko.get_output("sessions", "end", "a")
    env = {"OKO_DATABASE_URL": OKO_VARIABLES["OKO_DATABASE_URL"]}

    for argv in (("start", "--harness", "demo"), ("resume", "a")):
        refusal = oko.run_expecting_error("sessions", *argv, env=env)
        assert "the running service uses its local ledger; run `oko down`" in refusal
        assert "secret" not in refusal
    assert oko.get_json("down")["running"] == 0


def test_an_agent_inherits_no_blocked_signal(oko):
    oko.get_output("up", preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH]))
    oko.start("a")
    script = "import signal; print(signal.pthread_sigmask(signal.SIG_BLOCK, []))"

    assert start_command(oko, "a", shlex.join([sys.executable, "-c", script]))() == (0, "set()\n")
