"""Copilot CLI's command lines and variables."""

from collections.abc import Sequence

from oko.harness.copilot.transcripts import HOME_LOCATION
from oko.harness.traits import ProcessTraits


class CopilotTraits(ProcessTraits):
    command = ("copilot",)
    marker_variable = "COPILOT_AGENT_SESSION_ID"
    session_variables = frozenset(
        {
            "COPILOT_CLI",
            "COPILOT_CLI_BINARY_VERSION",
            "COPILOT_CLI_RESOLVED_DIST_DIR",
            "COPILOT_LOADER_PID",
        }
    )
    tool_variables = frozendict(
        GCM_INTERACTIVE="Never",
        GIT_ASKPASS="",
        GIT_OPTIONAL_LOCKS="0",
        GIT_TERMINAL_PROMPT="0",
        SSH_ASKPASS="",
    )
    provider_variables = frozenset(
        {"COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"}
    )
    provider_files = ((*HOME_LOCATION, "settings.json"),)

    def is_program(self, argv: Sequence[str]) -> bool:
        """The CLI runs each extension with its own executable."""
        return super().is_program(argv) and not any(arg.endswith("/extension_bootstrap.mjs") for arg in argv)
