"""Codex's command lines and variables."""

from collections.abc import Sequence

from oko.harness.traits import ProcessTraits


class CodexTraits(ProcessTraits):
    command = ("codex",)
    marker_variable = "CODEX_THREAD_ID"
    session_variables = frozenset(
        {
            "CODEX_APPLY_PATCH_PRESERVE_LINE_ENDINGS",
            "CODEX_CI",
            "CODEX_MANAGED_BY_NPM",
            "CODEX_MANAGED_PACKAGE_ROOT",
            "CODEX_SANDBOX",
            "CODEX_SANDBOX_NETWORK_DISABLED",
            "CODEX_SESSION_ID",
            "CODEX_TOOL_CALL_ID",
            "CODEX_VERSION",
        }
    )
    tool_variables = frozendict(
        {"NO_COLOR": "1", "COLORTERM": "", "PAGER": "cat", "GIT_PAGER": "cat", "GH_PAGER": "cat"}
    )
    provider_files = (("CODEX_HOME", ".codex", "config.toml"),)

    def is_shared_server(self, argv: Sequence[str]) -> bool:
        return "app-server" in argv

    def is_shared_daemon(self, argv: Sequence[str]) -> bool:
        # A terminal's private server has an explicit socket path.
        return "app-server" in argv and not {"unix://", "daemon"}.isdisjoint(argv)
