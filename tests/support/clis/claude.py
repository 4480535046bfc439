"""Claude Code."""

from tests.support.clis.profile import CliProfile, build_question

USER_ORIGINS = ("human", "plugin")  # typed, and sent through a channel
REBOUND_KEYS = {"enter": "chat:newline", "ctrl+s": "chat:submit", "escape": None}


class ClaudeProfile(CliProfile):
    name = "claude"
    transcript_glob = ".claude/projects/*/*.jsonl"
    config_directory, root_variable = ".claude", "CLAUDE_CONFIG_DIR"
    permission_prompt = "Do you want to proceed?"
    compaction_marker = b'"compact_boundary"'
    new_session_commands = ("/clear", "/branch")
    menu_command = "/model"
    settings_variants = frozendict(
        {
            "light-vim": {".claude/settings.json": {"theme": "light", "editorMode": "vim"}},
            "renderer": {".claude/settings.json": {"tui": "default", "theme": "dark-ansi"}},
            "keys": {
                ".claude/keybindings.json": {"bindings": [{"context": "Chat", "bindings": REBOUND_KEYS}]}
            },
        }
    )
    settings_files = (".claude/settings.json",)
    daemon_arguments = frozenset({"--spawned-by", "--bg-pty-host", "--bg-spare"})
    refuses_typed_mention = escapes_channel_slash = splits_hook_context = True
    reports_dialogs_by_hook = False

    def build_environment(self, home, model_url):
        return {
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_AUTH_TOKEN": "scripted",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            # It would clone a repository over SSH, which the proxy does not block.
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def build_files(self, home, project, model_url):
        (home / ".claude").mkdir(exist_ok=True)
        projects = {str(project): {"hasTrustDialogAccepted": True}}
        return {".claude.json": {"hasCompletedOnboarding": True, "projects": projects}}

    def get_arguments(self, home, asks_permission):
        return ["--permission-mode=default", *["--allowedTools=Bash"] * (not asks_permission)]

    def get_prompt_arguments(self, prompt):
        return ["--", prompt]

    def build_tool_arguments(self, step):
        if step.shell:
            return {"Bash": {"command": step.shell, "description": "Scripted command"}}
        if step.write:
            return {"Write": {"file_path": step.write, "content": "written\n"}}
        if step.ask:
            return {"AskUserQuestion": {"questions": [build_question(step) | {"multiSelect": False}]}}
        if step.delegate:
            return {
                "Agent": {"description": "Help", "prompt": step.delegate, "subagent_type": "general-purpose"}
            }
        return {}

    def extract_operator_content(self, record):
        match record:
            case {"attachment": {"type": "queued_command", "origin": {"kind": kind}, "prompt": content}}:
                pass
            case {"type": "user", "origin": {"kind": kind}, "message": {"content": content}}:
                pass
            case _:
                return None
        return content if kind in USER_ORIGINS else None

    def move_config_directory(self, home, target):
        (home / ".claude.json").copy_into(super().move_config_directory(home, target))
        return target


PROFILE = ClaudeProfile()
