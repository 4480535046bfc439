"""A declared harness that extends a real CLI, with a wrapper and a second account."""

import shutil

from tests.support.real_clis import needs_real_clis


@needs_real_clis
def test_a_second_claude_account_has_its_own_channel_transcripts_and_hooks(oko, clis):
    account = shutil.copytree(oko.home / ".claude", oko.home / "second", symlinks=True)
    shutil.copy(oko.home / ".claude.json", account)
    oko.write(
        "config.toml",
        '[harness.second]\nextends = "claude"\ncommand = ["env", "claude"]\n'
        'env = { CLAUDE_CONFIG_DIR = "~/second" }',
    )
    (change,) = oko.get_json("hooks", "install", "--harness", "second")["changes"]
    assert (change["harness"], change["path"]) == ("second", str(account / "settings.json"))
    oko.get_output("rules", "add", "Indent with three spaces.", "--global")

    arguments = ("--harness", "second", "--name", "a", "--", *clis.get_arguments("claude"))
    agent = oko.register_for_cleanup(oko.get_json("sessions", "start", *arguments))
    oko.deliver_message("a", "Hello.")
    oko.wait_until_idle("a")

    terminal = oko.get_terminal("a")
    assert (terminal["harness"], terminal["channel"]) == ("second", True)
    (transcript,) = account.glob(f"projects/*/{agent['session']}.jsonl")
    assert "Indent with three spaces." in transcript.read_text()
    assert not list(oko.home.glob(".claude/projects/*/*.jsonl"))
