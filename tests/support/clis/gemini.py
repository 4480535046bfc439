"""Gemini CLI."""

import json

from tests.support.clis.profile import CliProfile, build_question, read_complete_lines

SETTINGS_PATH = ".gemini/settings.json"
SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "model": {"name": "gemini-2.5-pro"},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 1},
    "privacy": {"usageStatisticsEnabled": False},
    "tools": {"useRipgrep": False},  # it would download that
}
COMPACTION_SUMMARY = "<state_snapshot>Scripted</state_snapshot>"


class GeminiProfile(CliProfile):
    name = "gemini"
    transcript_glob = ".gemini/tmp/*/chats/session-*.jsonl"
    config_directory, root_variable = ".gemini", "GEMINI_CLI_HOME"
    permission_prompt = "Allow execution of"
    compaction_marker = COMPACTION_SUMMARY.encode()
    new_session_commands = ("/clear",)
    menu_command = "/settings"
    settings_variants = frozendict(
        {
            "light-vim": {
                SETTINGS_PATH: {
                    "ui": {"theme": "Default Light", "useBackgroundColor": False},
                    "general": SETTINGS["general"] | {"vimMode": True},
                }
            },
            "renderer": {SETTINGS_PATH: {"ui": {"useAlternateBuffer": True, "hideWindowTitle": True}}},
        }
    )
    settings_files = (SETTINGS_PATH, ".gemini/trustedFolders.json")
    escapes_at_signs = True
    marks_headless_by_hook = True

    def build_environment(self, home, model_url):
        return {"GOOGLE_GEMINI_BASE_URL": model_url, "GEMINI_API_KEY": "scripted"}

    def build_files(self, home, project, model_url):
        return {
            SETTINGS_PATH: SETTINGS,
            ".gemini/trustedFolders.json": {str(project): "TRUST_FOLDER"},
        }

    def get_arguments(self, home, asks_permission):
        return [] if asks_permission else ["--yolo"]

    def build_tool_arguments(self, step):
        if step.shell:
            return {"run_shell_command": {"command": step.shell}}
        if step.write:
            return {"write_file": {"file_path": step.write, "content": "written\n"}}
        if step.ask:
            return {"ask_user": {"questions": [build_question(step) | {"type": "choice"}]}}
        return (
            {"invoke_agent": {"agent_name": "generalist", "prompt": step.delegate}} if step.delegate else {}
        )

    def list_transcripts(self, home, session=""):
        return super().list_transcripts(home, session[:8])

    def read_operator_texts(self, home, session=""):
        """A message is followed by an update of `lastUpdated`. A compaction's copies are not."""
        texts = []
        for path in self.list_transcripts(home, session):
            records = list(map(json.loads, read_complete_lines(path)))
            for record, next_record in zip(records, [*records[1:], {"$set": {}}], strict=False):
                if record.get("type") == "user" and "$set" in next_record:
                    texts.append(record["content"][0].get("text", ""))
        return [text for text in texts if text and not text.startswith("<session_context>")]

    def move_config_directory(self, home, target):
        target.mkdir()
        (home / self.config_directory).rename(target / self.config_directory)
        return target


PROFILE = GeminiProfile()
