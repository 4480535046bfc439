"""pi."""

from tests.support.clis.profile import CliProfile

MODEL_ARGUMENTS = ("--model", "scripted/scripted")
REBOUND_KEYS = {"tui.input.submit": "ctrl+s", "tui.input.newLine": "enter", "app.interrupt": "ctrl+q"}
# pi has no permission dialog of its own.
CONFIRMATION_EXTENSION = """\
export default function (pi) {
  pi.on("tool_call", async (call, context) => {
    const subject = call.input.command ?? call.input.path;
    const allowed = await context.ui.confirm(`Allow ${call.toolName}?`, subject);
    return allowed ? undefined : { block: true, reason: "Denied" };
  });
}
"""


class PiProfile(CliProfile):
    name = "pi"
    transcript_glob = ".pi/agent/sessions/*/*.jsonl"
    config_directory, root_variable = ".pi/agent", "PI_CODING_AGENT_DIR"
    permission_prompt = "Allow bash?"
    compaction_marker = b'"type":"compaction"'
    new_session_commands = ("/new", "/clone")
    menu_command = "/settings"
    headless_arguments = (*MODEL_ARGUMENTS, "-p")
    settings_variants = frozendict(
        {
            "light-vim": {".pi/agent/settings.json": {"theme": "light", "editorPaddingX": 2}},
            "renderer": {".pi/agent/settings.json": {"tuiMode": "regular", "showHardwareCursor": True}},
            "keys": {".pi/agent/keybindings.json": REBOUND_KEYS},
        }
    )
    settings_files = (".pi/agent/settings.json", ".pi/agent/models.json")
    first_run_settings = frozendict({".pi/agent/settings.json": {"lastChangelogVersion": "99.0.0"}})
    files_that_need_trust = (".pi/settings.json",)
    exits_without_trust = False
    marks_headless_by_hook = True

    def build_environment(self, home, model_url):
        return {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "AWS_EC2_METADATA_DISABLED": "true"}

    def build_files(self, home, project, model_url):
        return {
            ".pi/agent/models.json": build_models_file(model_url),
            ".pi/agent/settings.json": {"retry": {"enabled": False}},
            "confirm.js": CONFIRMATION_EXTENSION,
        }

    def get_arguments(self, home, asks_permission):
        return [*MODEL_ARGUMENTS, *["-e", str(home / "confirm.js")] * asks_permission]

    def build_tool_arguments(self, step):
        if step.shell:
            return {"bash": {"command": step.shell}}
        return {"write": {"path": step.write, "content": "written\n"}} if step.write else {}

    def extract_operator_content(self, record):
        is_user_message = record["type"] == "message" and record["message"]["role"] == "user"
        return record["message"]["content"] if is_user_message else None


def build_models_file(model_url):
    model = {
        "id": "scripted",
        "name": "scripted",
        "reasoning": True,
        "input": ["text"],
        "contextWindow": 2_000_000,
        "maxTokens": 8000,
        "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
    }
    provider = {"baseUrl": model_url, "api": "anthropic-messages", "apiKey": "scripted", "models": [model]}
    return {"providers": {"scripted": provider}}


PROFILE = PiProfile()
