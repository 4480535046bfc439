"""Adds Oko's TUI plugin to OpenCode's TUI settings.

With a server plugin, each start would wait for OpenCode's `npm install` in every configuration directory.
"""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from oko.core.attention import STATE_DIRECTORY
from oko.core.state_reports import MAX_OPEN_DIALOG_TEXT_LENGTH, MAX_REPORTED_DIALOGS
from oko.harness.hooks import HOOK_FAILURE_MESSAGE, HOOK_TIMEOUT_SECONDS, HarnessHooks
from oko.harness.opencode.settings import get_plugin_path, parse_settings, prepend_list_item
from oko.harness.transcripts import resolve_directories

_PLUGIN_PATH = Path(__file__).with_name("hook_plugin.mjs")
_PLUGIN_SUFFIX = f"/oko/harness/opencode/{_PLUGIN_PATH.name}"
_OWN_ENTRY = re.compile(
    rf'\[\s*"[^"]*{re.escape(_PLUGIN_SUFFIX)}"\s*,\s*\{{(?:"(?:[^"\\]|\\.)*+"|[^"}}])*+\}},?\s*\](?:\s*,)?'
)


class OpenCodeHooks(HarnessHooks):
    def get_path(self, env: Mapping[str, str]) -> str:
        """OpenCode also loads `tui.json`, but creating that would cancel its migration of older settings."""
        return resolve_directories(env, "XDG_CONFIG_HOME", ".config", "opencode", "tui.jsonc")[0]

    def add_hooks(self, content: str | None, command: Sequence[str]) -> str:
        options = {
            "command": list(command),
            "timeoutSeconds": HOOK_TIMEOUT_SECONDS,
            "failureMessage": HOOK_FAILURE_MESSAGE,
            "stateDirectory": STATE_DIRECTORY,
            "maxDialogs": MAX_REPORTED_DIALOGS,
            "maxTextLength": MAX_OPEN_DIALOG_TEXT_LENGTH,
        }
        entry, content = [_PLUGIN_PATH.as_uri(), options], content or ""
        if _list_own_plugins(content) == [entry]:
            return content
        return prepend_list_item(self.remove_hooks(content), "plugin", entry)

    def remove_hooks(self, content: str) -> str:
        if not self.extract_own_content(content):
            return content
        if _list_own_plugins(content := _OWN_ENTRY.sub("", content)):
            raise ValueError(f"its entry for {_PLUGIN_PATH.name} was edited; remove that entry")
        return content

    def extract_own_content(self, content: str) -> str:
        if _PLUGIN_SUFFIX not in content:
            return ""  # the other content is not parsed, so it need not be valid
        return "".join(f"plugin: {json.dumps(entry)}\n" for entry in _list_own_plugins(content))


def _list_own_plugins(content: str) -> list[object]:
    entries = parse_settings(content, "plugin").get("plugin", ())
    return [entry for entry in entries if get_plugin_path(entry).endswith(_PLUGIN_SUFFIX)]
