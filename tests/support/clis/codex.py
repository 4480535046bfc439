"""Codex CLI."""

from tests.support.clis.profile import CliProfile, build_question
from tests.support.polling import poll_until
from tests.support.pty_terminal import PtyTerminal

CONFIG_FILE = ".codex/config.toml"
CONFIG_TEMPLATE = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
approval_policy = "on-request"
sandbox_mode = "danger-full-access"
analytics.enabled = false
# Its sandbox would create /tmp/.git for each command, and other tests would be inside a repository.
sandbox_workspace_write.exclude_slash_tmp = true
features = {{ daemon_updates = false, plugins = false, default_mode_request_user_input = true }}

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_MODEL_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0

[projects."{project}"]
trust_level = "trusted"
"""


class CodexProfile(CliProfile):
    name = "codex"
    transcript_glob = ".codex/sessions/*/*/*/*.jsonl"
    config_directory, root_variable = ".codex", "CODEX_HOME"
    permission_prompt = "Would you like to run the following command?"
    compaction_marker = b'"type":"compacted"'
    new_session_commands = ("/clear", "/fork")
    menu_command = "/model"
    headless_arguments = ("exec", "--skip-git-repo-check")
    external_arguments = ("--no-daemon", "--dangerously-bypass-hook-trust")
    settings_variants = frozendict(
        {
            "light-vim": {CONFIG_FILE: '[tui]\nvim_mode_default = true\ntheme = "catppuccin-latte"'},
            "renderer": {CONFIG_FILE: '[tui]\nalternate_screen = "never"\nanimations = false'},
            "keys": {CONFIG_FILE: '[tui.keymap]\nglobal.open_transcript = "f12"\ncomposer.submit = "f9"'},
        }
    )
    settings_files = (CONFIG_FILE,)
    first_run_settings = frozendict({CONFIG_FILE: "[tui]\nscreen_reader_detection_done = true\n"})
    drops_call_at_redirect = splits_hook_context = True
    outside_call_output_platforms = ("linux",)

    def build_environment(self, home, model_url):
        return {"SCRIPTED_MODEL_KEY": "scripted"}

    def build_files(self, home, project, model_url):
        return {CONFIG_FILE: CONFIG_TEMPLATE.format(url=model_url, project=project)}

    def get_arguments(self, home, asks_permission):
        return ["--sandbox", "read-only"] * asks_permission

    def build_tool_arguments(self, step):
        if step.shell:
            escalation = {"sandbox_permissions": "require_escalated", "justification": "The script says so."}
            arguments = {"cmd": step.shell, "yield_time_ms": 30_000}
            return {"exec_command": arguments | (escalation if step.approval else {})}
        if step.write:
            patch = f"*** Begin Patch\n*** Add File: {step.write}\n+written\n*** End Patch"
            return {"exec_command": {"cmd": f"apply_patch <<'EOF'\n{patch}\nEOF\n"}}
        if step.ask:
            return {"request_user_input": {"questions": [build_question(step) | {"id": "choice"}]}}
        return {"spawn_agent": {"message": step.delegate}} if step.delegate else {}

    def extract_operator_content(self, record):
        item = record["payload"].get("item", {})
        return item["content"] if item.get("type") == "UserMessage" else None

    def start_with_new_hooks(self, oko, name):
        if "trusted_hash" in (oko.home / CONFIG_FILE).read_text():
            return oko.start(name, harness=self.name)
        assert "Hooks need review" in oko.run("doctor").stdout
        assert "Hooks need review" in oko.run_expecting_error(
            "sessions", "start", "--harness", self.name, "--name", name
        )
        oko.register_for_cleanup(oko.get_terminal(name))

        def select_trust_all():
            """Codex drops keys that arrive just after the dialog opens. A repeated `2` has no effect."""
            oko.get_output("sessions", "keys", name, "2")
            return "› 2. Trust all" in oko.get_screen(name)

        poll_until(select_trust_all, "the choice that trusts the hooks")
        oko.get_output("sessions", "keys", name, "enter")
        oko.wait_until(lambda: oko.get_terminal(name)["session"], "its session")
        oko.wait_for_state(name, "idle")
        assert "Hooks need review" not in oko.run("doctor").stdout
        return oko.get_terminal(name)


def trust_codex_hooks(clis):
    with PtyTerminal(["codex", "--no-daemon"], clis.env, clis.project) as window:
        window.wait_until_displayed("Hooks need review")
        # Codex drops keys that arrive just after the dialog opens.
        window.wait_until(lambda: "› 2. Trust all" in window.screen.get_text() or window.write(b"2"))
        window.write(b"\r")
        window.wait_until(lambda: "trusted_hash" in (clis.home / CONFIG_FILE).read_text())


PROFILE = CodexProfile()
