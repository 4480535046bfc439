"""A slow start, a blocked first message and a dropped redirect, on the real Codex."""

import pytest

from tests.support.clis.codex import trust_codex_hooks
from tests.support.model_server import Step
from tests.support.real_clis import needs_real_clis

# Codex hides its cursor while it draws. This frame lasts longer than Oko's frame timeout.
STALLED_FRAME = r"""#!/bin/sh
printf '\033[?2004h\033]0;codex\007\033[?2026h\033[?25l› Ask Codex to do anything'
sleep 6.5
printf '\033]0;\007\033[?2004l\033[H\033[2J\033[?25h\033[?2026l'
exec codex "$@"
"""


@needs_real_clis
def test_a_frame_that_stalls_during_startup_is_not_a_dialog(oko, clis):
    wrapper = oko.home / "slow-codex"
    wrapper.write_text(STALLED_FRAME)
    wrapper.chmod(0o755)
    oko.write("config.toml", f'harness.codex.command = ["{wrapper}"]')

    # With this flag the wrapper runs once, only for the TUI.
    assert oko.start("a", harness="codex", args=["--add-dir", oko.home])["session"]


@needs_real_clis
def test_a_first_message_that_a_hook_blocks_is_refused_with_the_reason(oko, clis):
    hook = {"type": "command", "command": "if grep -q FORBIDDEN; then echo 'No, never.' >&2; exit 2; fi"}
    clis.merge_settings({".codex/hooks.json": {"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}})
    trust_codex_hooks(clis)
    oko.start("a", harness="codex")

    row = oko.send_expecting_failure("a", "Something FORBIDDEN.")

    assert (row["delivery"], "No, never." in row["cause"]) == ("refused", True)
    oko.deliver_message("a", "Something else.")
    assert clis.read_operator_texts("codex") == ["Something else."]


@needs_real_clis
@pytest.mark.parametrize("has_entered", [False, True])
def test_a_redirect_is_delivered_once_across_a_restart_and_an_interrupt(oko, clis, model, has_entered):
    model.set_script("WAIT", Step(shell="touch x", approval=True))
    model.set_script("Change", Step(shell="touch y", approval=True))
    oko.start("a", harness="codex", asks_permission=True)
    oko.deliver_message("a", "WAIT")
    oko.wait_for_state("a", "dialog")
    message = oko.send("a", "Change course.", "--now")["message"]
    pending_file = oko.state / "terminals" / oko.get_terminal("a")["id"] / "redirects.json"
    if has_entered:  # simulates a redirect that Codex consumed while the service was down
        content = pending_file.read_bytes()
        oko.get_output("sessions", "answer", "a", "allow")
        oko.wait_for_screen("a", "touch y")
    oko.get_output("down")
    if has_entered:
        pending_file.write_bytes(content)
    oko.get_output("up")
    oko.wait_for_state("a", "dialog")

    model.set_script("Change", Step(say="Changed."))
    oko.get_output("sessions", "keys", "a", "escape")

    oko.wait_for_delivery(message, "submitted")
    oko.wait_until_idle("a")
    oko.deliver_message("a", "Next.")
    assert clis.read_operator_texts("codex") == ["WAIT", "Change course.", "Next."]
