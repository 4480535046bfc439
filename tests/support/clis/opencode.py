"""OpenCode."""

import json
import sqlite3
from contextlib import closing

from tests.support.clis.profile import CliProfile, build_question

CONFIG_FILE, TUI_FILE = ".config/opencode/opencode.json", ".config/opencode/tui.json"
ASKING_AGENT = "asking"
PROMPTS_QUERY = """
    SELECT part.data FROM message JOIN part ON message_id = message.id
    JOIN session ON session.id = message.session_id
    WHERE parent_id IS NULL AND instr(session.id, ?) AND message.data ->> 'role' = 'user'
    ORDER BY message.time_created, part.id"""


class OpenCodeProfile(CliProfile):
    name = "opencode"
    transcript_glob = ".local/share/opencode/opencode.db"
    config_directory, root_variable = ".local/share/opencode", "XDG_DATA_HOME"
    permission_prompt = "Permission required"
    new_session_commands = ("/new",)
    menu_command = "/models"
    headless_arguments = ("run",)
    stores_redirect_asynchronously = True
    next_option_key = "right"
    three_line_paste_marker = "[Pasted ~3 lines]"
    settings_variants = frozendict(
        {
            "system-theme": {TUI_FILE: {"theme": "system"}},
            "keys": {TUI_FILE: {"keybinds": {"input_submit": "ctrl+s", "input_newline": "return"}}},
        }
    )
    settings_files = (CONFIG_FILE, TUI_FILE)
    # Without them, its UI and its server each run an `npm install` in the background.
    startup_cache_files = frozendict(
        {
            ".config/opencode/node_modules/.keep": "",
            ".config/opencode/package-lock.json": {
                "packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}
            },
        }
    )

    def build_environment(self, home, model_url):
        features = ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "FFF", "CLAUDE_CODE")
        variables = {f"OPENCODE_DISABLE_{feature}": "1" for feature in features}
        return variables | {"OPENCODE_EXPERIMENTAL_DISABLE_FILEWATCHER": "1"}

    def build_files(self, home, project, model_url):
        model = {"name": "scripted", "reasoning": True, "limit": {"context": 2_000_000, "output": 8000}}
        provider = {
            "npm": "@ai-sdk/anthropic",
            "options": {"baseURL": f"{model_url}/v1", "apiKey": "scripted"},
            "models": {"scripted": model},
        }
        asking_permissions = {"bash": {"*": "allow", "touch *": "ask"}, "edit": "ask", "question": "allow"}
        return {
            CONFIG_FILE: {
                "$schema": "https://opencode.ai/config.json",  # OpenCode would add it
                "model": "scripted/scripted",
                "enabled_providers": ["scripted"],
                "provider": {"scripted": provider},
                "snapshot": False,
                "permission": {"external_directory": "allow"},
                "agent": {ASKING_AGENT: {"mode": "primary", "permission": asking_permissions}},
            },
            ".cache/opencode/models.json": {},  # the bundled catalog takes seconds of CPU time to load
            ".local/state/opencode/kv.json": {"animations_enabled": False},
            ".local/share/opencode/log/.keep": "",
        }

    def get_arguments(self, home, asks_permission):
        return ["--agent", ASKING_AGENT] * asks_permission

    def get_prompt_arguments(self, prompt):
        return ["--prompt", prompt]

    def build_tool_arguments(self, step):
        if step.shell:
            return {"bash": {"command": step.shell}}
        if step.write:
            return {"write": {"filePath": step.write, "content": "written\n"}}
        if step.ask:
            return {"question": {"questions": [build_question(step)]}}
        arguments = {"description": "Scripted", "prompt": step.delegate, "subagent_type": "general"}
        return {"task": arguments} if step.delegate else {}

    def read_prompt_parts(self, home, session):
        if not (path := home / self.transcript_glob).exists():
            return []
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            return [json.loads(data) for (data,) in database.execute(PROMPTS_QUERY, (session,))]

    def read_operator_texts(self, home, session=""):
        parts = self.read_prompt_parts(home, session)
        return [part["text"] for part in parts if part["type"] == "text" and not part.get("synthetic")]

    def has_compacted(self, home, session):
        return any(part["type"] == "compaction" for part in self.read_prompt_parts(home, session))

    def move_config_directory(self, home, target):
        target.mkdir()
        super().move_config_directory(home, target / "opencode")
        return target


PROFILE = OpenCodeProfile()
