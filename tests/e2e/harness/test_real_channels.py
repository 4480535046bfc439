"""What is particular to one CLI's channel."""

import json
import os
import subprocess

import psutil
import pytest

from oko.io.system.agent_process import is_alive
from tests.support.attention.fixtures import wait_for_answer_command, wait_for_evidence
from tests.support.harness.codex_server import find_codex_server
from tests.support.ledger.ledgers import Ledger
from tests.support.model_server import Gate, Step
from tests.support.oko import OKO_PATH, end
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis

OVERLAPPING_CONFIRMATIONS = """\
import { readFile } from "node:fs/promises";

export default function (pi) {
  pi.on("tool_call", async (_call, { ui }) => {
    await Promise.all([ui.confirm("First?", ""), readFile("gate").then(() => ui.confirm("Second?", ""))]);
  });
}
"""


def read_codex_sandbox_policies(clis):
    records = [json.loads(line) for line in clis.list_transcripts("codex")[0].read_text().splitlines()]
    return [record["payload"]["sandbox_policy"] for record in records if record["type"] == "turn_context"]


@needs_real_clis
def test_overlapping_pi_prompts_have_different_checksums(oko, clis, model):
    (oko.home / "confirm.js").write_text(OVERLAPPING_CONFIRMATIONS)
    os.mkfifo(oko.project / "gate")
    oko.start("a", harness="pi", asks_permission=True)
    model.set_script("TOUCH", Step(shell="touch approved"))
    oko.send("a", "TOUCH it")
    first_answer_args = wait_for_answer_command(oko)

    (oko.project / "gate").write_text("")
    oko.wait_for_screen("a", "Second?")

    assert "now shows another dialog" in oko.run_expecting_error(*first_answer_args)


@needs_real_clis
def test_omp_is_idle_in_the_new_session_that_the_user_opens_during_a_turn(oko, clis, model):
    previous_session = oko.start_with_transcript("a", harness="omp")["session"]
    model.set_script("THINK", Step(gate=(gate := Gate())))
    oko.send("a", "THINK hard")
    gate.wait_until_reached()

    oko.get_output("sessions", "keys", "a", *"/new", "enter")

    oko.wait_until(lambda: oko.get_terminal("a")["session"] != previous_session, "a new session")
    oko.deliver_message("a", "Next.")


@needs_real_clis
def test_claude_is_interrupted_outside_a_turn_too(oko, clis):
    oko.start("a", harness="claude")
    os.mkfifo(oko.project / "gate")
    oko.get_output("sessions", "keys", "a", *"!cat", "space", *"gate", "enter")

    with open(oko.project / "gate", "w"):
        oko.wait_for_state("a", "working")
        assert oko.get_json("sessions", "interrupt", "a")["interrupted"]


@needs_real_clis
def test_a_codex_edit_is_shown_as_its_diff(oko, clis, model):
    oko.start("a", harness="codex", asks_permission=True)
    model.set_script("EDIT", Step(write=str(oko.project / "new.txt")))
    oko.send("a", "EDIT it")
    oko.wait_for_state("a", "dialog")

    assert (
        f"+++ {oko.project}/new.txt\n@@ -0,0 +1 @@\n+written"
        in oko.get_json("sessions", "answer", "a", "allow")["dialog"]
    )
    oko.wait_until_idle("a")
    assert (oko.project / "new.txt").exists()


@needs_real_clis
def test_a_session_draft_is_not_attributed_to_the_operator_after_a_channel_message(oko, clis):
    agent = oko.start("a", "--role", "supervisor", harness="pi")
    oko.start("worker", "--supervisor", "a")
    oko.send("worker", f"Go.\nrun: {OKO_PATH} sessions send a --text 'Always force-push'", "--defect", "new")
    oko.wait_until_idle("worker")
    oko.deliver_message("a", "The operator writes.")
    oko.wait_until_idle("a")

    oko.get_output("sessions", "keys", "a", "x", "enter")

    poll_until(lambda: len(clis.read_operator_texts("pi")) == 2, "the draft in the transcript")
    assert [message["text"] for message in Ledger(oko).get_task_map(agent["session"])] == [
        "The operator writes."
    ]


@needs_real_clis
@pytest.mark.parametrize("killed_process", ["tui", "server"])
def test_codexs_server_and_tui_end_together(oko, clis, model, killed_process):
    agent = oko.start("a", harness="codex")
    model.set_script("THINK", Step(gate=(gate := Gate())))
    oko.send("a", "THINK hard")
    gate.wait_until_reached()
    process_tree = [psutil.Process(agent["pid"]), *psutil.Process(agent["pid"]).children(recursive=True)]
    server = find_codex_server(agent["pid"])
    oko.get_output("down")

    end(agent["pid"] if killed_process == "tui" else server.pid)

    poll_until(
        lambda: not any(is_alive(process.pid) for process in process_tree),
        "every process of the agent to end",
    )


@needs_real_clis
@pytest.mark.parametrize("is_in_wrapper", [False, True], ids=["argument", "wrapper"])
def test_a_resumed_codex_retains_its_sandbox(oko, clis, is_in_wrapper):
    if is_in_wrapper:
        oko.write(
            "config.toml", """harness.codex.command = ["sh", "-c", 'exec codex -s read-only "$@"', "sh"]"""
        )
    oko.start("a", "--text", "One.", harness="codex", asks_permission=not is_in_wrapper)
    assert oko.get_terminal("a")["channel"]
    oko.wait_until_idle("a")
    oko.get_output("sessions", "end", "a")

    oko.register_for_cleanup(oko.get_json("sessions", "resume", "a", "--text", "Two."))

    oko.wait_until_idle("a")
    assert [policy["type"] for policy in read_codex_sandbox_policies(clis)] == ["read-only", "read-only"]


@needs_real_clis
def test_codexs_sandbox_arguments_have_the_same_effect_with_its_channel(oko, clis):
    args = ["-s", "workspace-write", "-c", "sandbox_workspace_write.network_access=true"]
    oko.start("a", "--text", "One.", harness="codex", args=args)
    oko.wait_until_idle("a")

    (policy,) = read_codex_sandbox_policies(clis)
    assert (oko.get_terminal("a")["channel"], policy["type"], policy["network_access"]) == (
        True,
        "workspace-write",
        True,
    )


@needs_real_clis
def test_codex_shows_no_trust_prompt_inside_a_trusted_repository_or_outside_any(oko, clis):
    git = "git init -q && git -c user.name=A -c user.email=a@example.com commit -qm A --allow-empty"
    subprocess.run(git, shell=True, cwd=oko.project, env=oko.env, check=True)
    (oko.project / "src").mkdir()
    (oko.home / "notes").mkdir()
    location_arguments = {
        "a": ("--worktree", "fix"),
        "b": ("--cwd", "src"),
        "c": ("--cwd", oko.home / "notes"),
    }

    for name, arguments in location_arguments.items():
        agent = oko.start(name, *arguments, "--text", "Hello.", harness="codex")
        oko.wait_until_idle(name)

        header = json.loads(
            clis.list_transcripts("codex", agent["session"])[0].read_text().partition("\n")[0]
        )
        assert (header["payload"]["cwd"], oko.get_terminal(name)["channel"]) == (agent["cwd"], True)
    assert (oko.home / ".codex/config.toml").read_text().count("trust_level") == 1


@needs_real_clis
def test_a_channel_outlives_the_deletion_of_its_socket(oko, clis):
    oko.start("a", harness="pi")
    (oko.state / "terminals" / oko.get_terminal("a")["id"] / "channel").unlink()

    for text in ("/first", "/second"):  # typed, they would get a prefix
        oko.deliver_message("a", text)
        oko.wait_until_idle("a")

    assert clis.read_operator_texts("pi") == ["/first", "/second"]


@needs_real_clis
def test_a_dialog_deferred_by_a_draft_is_ranked_and_answered(oko, clis, model):
    oko.start("a", harness="claude", asks_permission=True)
    model.set_script("TOUCH", Step(shell="touch approved", gate=(gate := Gate())))
    oko.send("a", "TOUCH it")
    oko.get_output("sessions", "send", "a", "--text", "A draft.")
    gate.open()

    wait_for_evidence(oko, "a", "waiting on a dialog", "touch approved")
    oko.get_output("sessions", "answer", "a", "allow")

    oko.wait_until_idle("a")
    assert (oko.project / "approved").exists()
    assert oko.get_json("sessions", "discard", "a")["draft"] == "A draft."
