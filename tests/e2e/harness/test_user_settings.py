"""The user's own hooks, extensions and settings that only some CLIs have."""

import re

import pytest

from tests.support.clis.codex import trust_codex_hooks
from tests.support.harness.basic_checks import check_send_answer_and_interrupt, start_configured_agent
from tests.support.model_server import Step
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis
from tests.support.service.timeouts import restart_with_timeouts

BLOCKING_HOOK = "if grep -q FORBIDDEN; then echo 'The policy forbids that.' >&2; exit 2; fi"
BLOCKING_EXTENSION = """\
export default function (pi) {
  pi.on("input", ({ text }, { ui }) => {
    if (!text.includes("FORBIDDEN")) return undefined;
    ui.notify("The policy forbids that.", "error");
    return { action: "handled", handled: true };
  });
}
"""
CALL_BLOCKING_EXTENSION = """\
export default function (pi) {
  pi.on("tool_call", ({ input }) => {
    if (input.command.includes("forbidden")) return { block: true, reason: "The policy forbids that." };
  });
}
"""

parametrize_routes = pytest.mark.parametrize("has_channel", [True, False], ids=["channel", "typed"])


@needs_real_clis
@pytest.mark.parametrize("harness", ["claude", "codex"])
@parametrize_routes
def test_user_hooks_run_and_a_blocked_message_fails_with_the_hook_reason(
    oko, clis, model, harness, has_channel
):
    commands = {"UserPromptSubmit": BLOCKING_HOOK, "PermissionRequest": "touch $HOME/hook-ran"}
    hooks = {
        event: [{"hooks": [{"type": "command", "command": command}]}] for event, command in commands.items()
    }
    clis.merge_settings(
        {{"claude": ".claude/settings.json", "codex": ".codex/hooks.json"}[harness]: {"hooks": hooks}}
    )
    if harness == "codex":
        trust_codex_hooks(clis)
    start_configured_agent(oko, harness, has_channel)

    check_send_answer_and_interrupt(oko, model, has_channel)
    oko.wait_until_idle("a")
    if not has_channel:  # only a channel reports the block before the proof times out
        restart_with_timeouts(oko, proof=2)
    row = oko.send_expecting_failure("a", "Something FORBIDDEN.")

    assert "The policy forbids that." in row["cause"]
    assert row["delivery"] == ("refused" if has_channel else "unknown")
    assert (oko.home / "hook-ran").exists()


@needs_real_clis
@pytest.mark.timeouts(proof=2)
def test_a_message_consumed_by_a_pi_extension_fails_with_its_notice_and_blocks_no_later_send(oko, clis):
    clis.merge_settings({".pi/agent/extensions/policy.js": BLOCKING_EXTENSION})
    start_configured_agent(oko, "pi", has_channel=True)

    assert "The policy forbids that." in oko.send_expecting_failure("a", "Something FORBIDDEN.")["cause"]

    oko.deliver_message("a", "Something else.")


@needs_real_clis
@pytest.mark.parametrize("harness", ["omp", "pi"])
def test_a_users_extension_still_blocks_a_call_that_oko_would_allow(oko, clis, model, harness):
    clis.merge_settings({f".{harness}/agent/extensions/policy.js": CALL_BLOCKING_EXTENSION})
    start_configured_agent(oko, harness, has_channel=True)
    check_send_answer_and_interrupt(oko, model, has_channel=True)
    oko.wait_until_idle("a")
    model.set_script("TOUCH", Step(shell="touch forbidden"))

    oko.send("a", "TOUCH it")

    if oko.wait_until(lambda: (state := oko.get_terminal("a")["state"]) != "working" and state) == "dialog":
        oko.get_output("sessions", "answer", "a", "allow")
    oko.wait_until_idle("a")
    assert "The policy forbids that." in str(model.requests[-1].body)
    assert not (oko.project / "forbidden").exists()


@needs_real_clis
@pytest.mark.parametrize("harness", ["claude", "codex", "omp"])
def test_a_typed_send_preserves_a_draft_in_vim_normal_mode(oko, clis, harness):
    clis.merge_settings(clis.get_profile(harness).settings_variants["light-vim"])
    start_configured_agent(oko, harness, has_channel=False)
    oko.get_output("sessions", "keys", "a", *"mine")
    oko.wait_for_screen("a", "mine")
    oko.get_output("sessions", "keys", "a", "esc", "0")
    oko.wait_for_state("a", "idle")  # a start-up spinner may begin late

    assert oko.send_expecting_failure("a", "Not joined.")["delivery"] == "refused"

    assert re.search(r"[❯›─]\s+mine\b", oko.get_screen("a")), oko.get_screen("a")
    assert clis.read_operator_texts(harness) == []


@needs_real_clis
def test_pi_with_its_status_reports_off_is_read_from_its_screen(oko, clis, model):
    oko.env["PI_PROGRAM_STATUS"] = "0"
    start_configured_agent(oko, "pi", has_channel=False)
    model.set_script("TOUCH", Step(shell="touch approved"))
    oko.send("a", "TOUCH it")
    oko.wait_for_state("a", "dialog")

    oko.get_output("sessions", "answer", "a", "allow")

    poll_until((oko.project / "approved").exists, "the call to run")
    oko.wait_until_idle("a")


@needs_real_clis
@pytest.mark.timeouts(channel_connect=1)
def test_claude_with_hooks_disabled_falls_back_to_typed_input(oko, clis, model):
    clis.merge_settings({".claude/settings.json": {"disableAllHooks": True}})
    oko.start("a", harness="claude", asks_permission=True)

    assert not oko.get_terminal("a")["channel"]
    check_send_answer_and_interrupt(oko, model, has_channel=False)
