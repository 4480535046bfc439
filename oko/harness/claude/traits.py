"""Claude Code's command lines and variables."""

from collections.abc import Sequence

from oko.harness.traits import ProcessTraits

_WORKER_TITLE = "claude bg-spare"


class ClaudeTraits(ProcessTraits):
    command = ("claude",)
    marker_variable = "CLAUDE_CODE_SESSION_ID"
    session_variables = frozenset(
        {
            "AI_AGENT",
            "CLAUDECODE",
            "CLAUDE_CODE_CHILD_NOTES_DIR",
            "CLAUDE_CODE_CHILD_SESSION",
            "CLAUDE_CODE_ENTRYPOINT",
            "CLAUDE_CODE_EXECPATH",
            "CLAUDE_CODE_MESSAGING_SOCKET",
            "CLAUDE_CODE_MESSAGING_TOKEN",
            "CLAUDE_CODE_PERSONS_COREDUMP_FILTER",
            "CLAUDE_CODE_SESSION_ATTENDED",
            "CLAUDE_CODE_STARTER_READS_FOLDER_SETTINGS",
            "CLAUDE_EFFORT",
            "CLAUDE_PID",
        }
    )
    tool_variables = frozendict(GIT_EDITOR="true")
    provider_files = (("CLAUDE_CONFIG_DIR", ".claude", "settings.json"),)

    def is_program(self, argv: Sequence[str]) -> bool:
        return super().is_program(argv) or any(
            "/claude/versions/" in argument or argument.startswith(_WORKER_TITLE) for argument in argv[:1]
        )

    def is_shared_daemon(self, argv: Sequence[str]) -> bool:
        # The host of a worker's PTY outlives a restart of the daemon.
        is_pty_host = "--bg-pty-host" in argv[1:2]
        return is_pty_host or (list(argv[1:3]) == ["daemon", "run"] and self.is_program(argv))
