"""What only some CLIs show of a session outside Oko."""

import json

import pytest

from tests.support.attention.fixtures import assert_action_clears_sign
from tests.support.external_cli import ESCAPE_KEY, ExternalCli, get_states
from tests.support.model_server import Step
from tests.support.oko import OKO_PATH
from tests.support.real_clis import needs_real_clis

BLOCKING_COMMAND = "touch started && tail -f /dev/null"


@needs_real_clis
def test_a_codex_subagent_dialog_is_reported_on_its_parent_and_the_user_hook_runs(oko, model, clis):
    hook = {"type": "command", "command": "touch user-hook-ran"}
    (oko.home / ".codex/hooks.json").write_text(
        json.dumps({"hooks": {"PermissionRequest": [{"hooks": [hook]}]}})
    )
    oko.get_output("hooks", "install", "--harness", "codex")
    model.set_script("SPLIT", Step(delegate="BUILD"))
    model.set_script("BUILD", Step(shell=BLOCKING_COMMAND, approval=True))
    oko.get_output("up")
    with ExternalCli(clis, "codex", "SPLIT") as cli:
        cli.wait_until(cli.shows_permission_dialog)
        cli.wait_until(lambda: get_states(oko) == ["dialog"])
        cli.answer_permission_dialog(ESCAPE_KEY)
        cli.wait_until(lambda: get_states(oko) == ["idle"])
    assert (oko.project / "user-hook-ran").exists()


@needs_real_clis
@pytest.mark.parametrize("harness", ["claude", "pi"])
def test_a_wait_is_attributed_to_an_external_session_by_its_process(oko, model, clis, harness):
    model.set_script(
        "BUILD", Step(shell=f"{OKO_PATH} wait --due 1s -- tail -f /dev/null"), Step(say="Went on.")
    )
    oko.get_output("up")
    with ExternalCli(clis, harness, asks_permission=False) as external_cli:
        external_cli.send("BUILD")
        (wait,) = external_cli.wait_until(
            lambda: [open_wait for open_wait in oko.call("waits.list")["waits"] if open_wait["session"]]
        )

        assert_action_clears_sign(oko, wait["session"], "wait past due")

        assert external_cli.child.poll() is None
