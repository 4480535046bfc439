"""OMP's command lines and variables."""

from collections.abc import Sequence

from oko.harness.traits import ProcessTraits

_PAGER_PROGRAMS = ("BAT", "DELTA", "GH", "GIT", "GLAB", "HOMEBREW", "MYSQL", "PSQL", "SYSTEMD")


class OmpTraits(ProcessTraits):
    """Its marker variable is pi's. Declared here too, it would strip `tool_variables` from pi's commands."""

    command = ("omp",)
    session_variables = frozenset({"OMPCODE", "__PI_NATIVE_VARIANT_CACHE"})
    tool_variables = frozendict(
        {"AGENT": "1", "CI": "true", "CLAUDECODE": "1", "NO_COLOR": "1", "GPG_TTY": "not a tty"}
        | {"SSH_ASKPASS": "/usr/bin/false", "GIT_TERMINAL_PROMPT": "0", "npm_config_yes": "true"}
        | dict.fromkeys(("EDITOR", "GIT_EDITOR", "VISUAL"), "true")
        | dict.fromkeys(("PAGER", "MANPAGER", *(f"{program}_PAGER" for program in _PAGER_PROGRAMS)), "cat")
    )
    provider_files = (("PI_CODING_AGENT_DIR", ".omp/agent", "models.yml"),)

    def is_program(self, argv: Sequence[str]) -> bool:
        is_package_script = len(argv) > 1 and "@oh-my-pi/pi-coding-agent" in argv[1]
        return is_package_script or super().is_program(argv)
