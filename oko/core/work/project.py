"""The settings of a repository's `.oko.toml`."""

import os
from collections.abc import Mapping

from attrs import Factory, field, frozen, validators

from oko.core.durations import Seconds
from oko.core.errors import Refusal
from oko.core.shell import format_command
from oko.core.work.team import TeamMember

PROJECT_FILE_NAME = ".oko.toml"
TRUST_NOTICE = "`verify` runs code that agents wrote, outside their sandbox, with your account's access."


@frozen(kw_only=True)
class ProjectSettings:
    setup: str | None = None
    verify: str | None = None
    teardown: str | None = None
    timeout: Seconds = field(default=1800.0, validator=validators.gt(0))  # of each of those commands
    agents: Mapping[str, TeamMember] = Factory(dict)

    @property
    def commands(self) -> dict[str, str]:
        commands = {"setup": self.setup, "verify": self.verify, "teardown": self.teardown}
        commands |= {f"agents.{name}": member.command for name, member in self.agents.items()}
        return {name: command for name, command in commands.items() if command}


@frozen(kw_only=True)
class Project:
    path: str  # of the file
    settings: ProjectSettings
    digest: str | None  # of the file's bytes; None if there is no file
    trusted_digest: str | None

    @property
    def is_trusted(self) -> bool:
        """A file with no command needs trust only as a change, which may have removed a check."""
        return self.digest == self.trusted_digest or not (self.trusted_digest or self.settings.commands)

    def require_trust(self) -> ProjectSettings:
        if self.is_trusted:
            return self.settings
        change = "has changed" if self.digest else "was removed"
        cause = f"{change} since it was trusted" if self.trusted_digest else "is not trusted yet"
        command = format_command(["oko", "trust", "--cwd", os.path.dirname(self.path)])
        raise Refusal(f"{self.path} {cause}, so nothing ran; the operator approves it with `{command}`")
