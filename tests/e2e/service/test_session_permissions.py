"""A request from an agent's descendant process has the identity and permissions of its session."""

import pytest

from tests.support.external_cli import ExternalCli
from tests.support.model_server import Step
from tests.support.real_clis import needs_real_clis
from tests.support.service.session_permissions import run_agent_commands


def build_shell_runner(oko, model, name):
    def run_in_shell(command):
        model.set_script("TRY", Step(shell=command))
        oko.send(name, "TRY each")

    return run_in_shell


@needs_real_clis
@pytest.mark.parametrize("harness", ["claude", "codex", "omp"])
@pytest.mark.npm_build
def test_a_cli_outside_oko_is_identified_as_its_session(oko, clis, model, harness):
    oko.get_output("up")
    start, send_command, stop_command = commands = [
        "sessions start --harness demo --name made",
        "sessions send made --submit --text Hello",
        "down",
    ]
    with ExternalCli(clis, harness, asks_permission=False) as external_cli:

        def run_in_shell(command):
            model.set_script("TRY", Step(shell=command))
            external_cli.send("TRY each")
            external_cli.wait_until(lambda: (oko.project / "tried").exists())

        results = run_agent_commands(oko, commands, run_in_shell)

    assert [results[command_line][0] for command_line in (start, send_command, stop_command)] == [0, 0, 1]
    assert oko.get_delivery("M1")["sender"] not in ("operator", oko.get_terminal("made")["session"])


@needs_real_clis
@pytest.mark.parametrize("sockets_allowed", [False, True])
def test_the_error_in_a_codex_sandbox_names_the_setting_that_allows_the_socket(
    oko, clis, model, sockets_allowed
):
    network = ["-c", "sandbox_workspace_write.network_access=true"] * sockets_allowed
    supervisor = oko.start(
        "me", "--role", "supervisor", harness="codex", args=["-s", "workspace-write", *network]
    )
    oko.start("mine", "--supervisor", "me")
    send_command, stop_command = commands = ["sessions send mine --defect new --submit --text Hello", "down"]

    results = run_agent_commands(oko, commands, build_shell_runner(oko, model, "me"))

    if sockets_allowed:
        assert (results[send_command][0], "may not call" in results[stop_command][1]) == (0, True), results
        assert oko.get_delivery("M2")["sender"] == supervisor["session"]
    else:
        assert "sandbox_workspace_write.network_access=true" in results[send_command][1]
        assert results[stop_command][0] == 1
