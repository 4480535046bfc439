"""Approving the commands of a repository's `.oko.toml`."""

from collections.abc import Mapping

from attrs import frozen

from oko.api.command_line import Argument
from oko.api.operation import Access, Namespace, Operation, RouteEffect
from oko.api.work_target import WorkRequest


@frozen(kw_only=True)
class ProjectRequest(WorkRequest):
    host: str | None = None  # there, a `cwd` that is relative or in this home is under that home


@frozen(kw_only=True)
class TrustProjectRequest(ProjectRequest):
    digest: str | None = None  # of the content that was shown; any other content is refused


@frozen(kw_only=True)
class ProjectView:
    path: str  # of the file, in the main checkout
    commands: Mapping[str, str]
    digest: str | None  # None if there is no file
    trusted: bool
    notice: str


class WorkTrustOperations[T](Namespace[T]):
    project = Operation("work.project", ProjectRequest, ProjectView, Access.ANY_SESSION, is_read_only=True)
    project.add_route(RouteEffect.RESTRICTED_READ, "id")

    trust = Operation("work.trust", TrustProjectRequest, ProjectView, Access.NO_SESSION)
    trust.add_route(RouteEffect.ACT, "id")
    trust.add_command(
        "Show the commands of this repository's .oko.toml, and approve them.",
        Argument("--host", "the repository is on this host"),
        Argument(
            "--cwd",
            "a directory of the repository; by default the current one. On a host, a relative path and one "
            "in your home are under the home there",
            metavar="DIR",
        ),
        words="trust",
    )
