"""Gemini CLI's command lines and variables."""

import os
import re
from collections.abc import Mapping, Sequence

from oko.harness.traits import MarkerKind, ProcessTraits

TRUST_VARIABLE = "GEMINI_CLI_TRUST_WORKSPACE"
SHELL_VARIABLE = "GEMINI_CLI_IN_SHELL"  # set for each shell command
_GIT_SETTING_VARIABLE = r"GIT_CONFIG_(?:KEY|VALUE)_(\d{1,6})"
_FIRST_GIT_OVERRIDE = "credential.helper"
_SCRIPT_PATH = r"(?:^|/)gemini(?:\.js)?$|/gemini-cli/dist/index\.js$"


class GeminiTraits(ProcessTraits):
    command = ("gemini",)
    marker_variable = "GEMINI_CLI"
    marker_kind = MarkerKind.FLAG
    session_variables = frozenset({SHELL_VARIABLE, "GEMINI_CLI_NESTED_SESSION", "GEMINI_CLI_NO_RELAUNCH"})
    tool_variables = frozendict(
        {
            **dict.fromkeys(("GIT_ASKPASS", "SSH_ASKPASS", "DISPLAY", "DBUS_SESSION_BUS_ADDRESS"), ""),
            **dict.fromkeys(("PAGER", "GIT_PAGER"), "cat"),
            **dict.fromkeys(("GIT_CONFIG_NOSYSTEM", "GH_PROMPT_DISABLED"), "1"),
            "GIT_CONFIG_SYSTEM": "/dev/null",
            "GIT_TERMINAL_PROMPT": "0",
            "GCM_INTERACTIVE": "never",
            TRUST_VARIABLE: "true",
        }
    )
    provider_variables = frozenset({"GOOGLE_API_KEY"})

    def is_program(self, argv: Sequence[str]) -> bool:
        """Matches the launcher, and its child, which has Node's options before the script."""
        if argv and os.path.basename(argv[0]) in ("node", "bun"):
            argv = [argument for argument in argv[1:] if not argument.startswith("-")]
        return bool(argv and re.search(_SCRIPT_PATH, argv[0]))

    def strip_session_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        return super().strip_session_variables(_strip_git_overrides(env) if SHELL_VARIABLE in env else env)


def _strip_git_overrides(env: Mapping[str, str]) -> dict[str, str]:
    """Removes the git settings that Gemini CLI appends for a shell command, which disable git's hooks."""
    indexes = [
        int(match[1])
        for name, value in env.items()
        if value == _FIRST_GIT_OVERRIDE and (match := re.fullmatch(_GIT_SETTING_VARIABLE, name))
    ]
    if not indexes:
        return dict(env)
    own_count = max(indexes)
    remaining_env = {
        name: value
        for name, value in env.items()
        if not ((match := re.fullmatch(_GIT_SETTING_VARIABLE, name)) and int(match[1]) >= own_count)
    }
    return remaining_env | {"GIT_CONFIG_COUNT": str(own_count)}
