"""Claude Code's hooks."""

from collections.abc import Callable, Mapping

from oko.harness import pastes
from oko.harness.hooks import CommandHooks, parse_settings
from oko.harness.transcripts import resolve_directories


class ClaudeHooks(CommandHooks):
    def get_path(self, env: Mapping[str, str]) -> str:
        return resolve_directories(env, "CLAUDE_CONFIG_DIR", ".claude", "settings.json")[0]

    def measure_text(self, text: str) -> int:
        return pastes.count_utf16_units(text)

    def find_blocking_reason(self, path: str, read_file: Callable[[str], str | None]) -> str | None:
        if parse_settings(read_file(path) or "").get("disableAllHooks"):
            return f"Claude Code runs no hook while {path} sets disableAllHooks; remove that setting"
        return None
