"""GitHub Copilot CLI."""

from pathlib import Path

from tests.support.clis.profile import QUESTION_OPTIONS, CliProfile

# The CLI unpacks 235 MB at its first start, so all homes share one copy.
PACKAGE_CACHE = Path(__file__).parents[3] / ".build/copilot-cache"


class CopilotProfile(CliProfile):
    name = "copilot"
    transcript_glob = ".copilot/session-state/*/events.jsonl"
    config_directory, root_variable = ".copilot", "COPILOT_HOME"
    permission_prompt = "Do you want to run this command?"
    compaction_marker = b'"type":"session.compaction_complete"'
    new_session_commands = ("/clear", "/fork")
    menu_command = "/theme"
    headless_arguments = ("--allow-all-tools", "-p")
    settings_variants = frozendict(
        {
            "light-vim": {".copilot/settings.json": {"theme": "high-contrast", "editorMode": "vim"}},
            "renderer": {".copilot/settings.json": {"scrollbar": False, "compactPaste": False}},
        }
    )
    settings_files = (".copilot/settings.json", ".copilot/permissions-config.json")
    refuses_typed_mention = drops_return_after_denial = True
    reports_dialogs_by_hook = False

    def build_environment(self, home, model_url):
        return {
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_MODEL": "claude-sonnet-4.6",
            "COPILOT_OFFLINE": "true",
            "COPILOT_PKG_CACHE_HOME": str(PACKAGE_CACHE),
            "COPILOT_PROVIDER_API_KEY": "scripted",
            "COPILOT_PROVIDER_BASE_URL": model_url,
            "COPILOT_PROVIDER_TYPE": "anthropic",
        }

    def build_files(self, home, project, model_url):
        return {
            ".copilot/config.json": {"trustedFolders": [str(project)]},
            ".copilot/settings.json": {"banner": "never", "autoUpdate": False, "showTipsOnStartup": False},
            ".copilot/permissions-config.json": {"locations": {}},
        }

    def get_arguments(self, home, asks_permission):
        return ["--allow-all-paths"] if asks_permission else ["--allow-all"]

    def get_prompt_arguments(self, prompt):
        return ["-i", prompt]

    def build_tool_arguments(self, step):
        if step.shell:
            return {"bash": {"command": step.shell, "description": "Scripted command", "initial_wait": 600}}
        if step.write:
            return {"create": {"path": step.write, "file_text": "written\n"}}
        if step.ask:
            labels = [option["label"] for option in QUESTION_OPTIONS]
            field = {"type": "string", "title": step.ask, "enum": labels}
            return {"ask_user": {"message": step.ask, "requestedSchema": {"properties": {"choice": field}}}}
        if step.delegate:
            arguments = {"name": "helper", "description": "Help", "agent_type": "general-purpose"}
            return {"task": arguments | {"prompt": step.delegate, "mode": "sync"}}
        return {}

    def extract_operator_content(self, record):
        is_operator_message = record["type"] == "user.message" and not record["data"].get("source")
        return record["data"]["content"] if is_operator_message else None


PROFILE = CopilotProfile()
