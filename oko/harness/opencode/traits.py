"""OpenCode's command lines and variables."""

from collections.abc import Sequence

from oko.harness.traits import MarkerKind, ProcessTraits


class OpenCodeTraits(ProcessTraits):
    command = ("opencode",)
    marker_variable = "OPENCODE_PID"
    marker_kind = MarkerKind.PID  # it gives its tools no session id
    session_variables = frozenset({"OPENCODE"})
    tool_variables = frozendict(AGENT="1")
    provider_variables = frozenset({"OPENCODE_API_KEY"})
    provider_files = (
        ("XDG_CONFIG_HOME", ".config", "opencode/opencode.json"),
        ("XDG_CONFIG_HOME", ".config", "opencode/opencode.jsonc"),
    )

    def is_program(self, argv: Sequence[str]) -> bool:
        return super().is_program(argv) or (bool(argv) and argv[0].endswith("/.opencode"))

    def is_shared_server(self, argv: Sequence[str]) -> bool:
        return not {"serve", "web", "acp"}.isdisjoint(argv[1:2])
