"""Checks the trusted digests, and the `.oko.toml` of the repository around the working directory."""

import os
from collections.abc import Iterator

from oko.cli.doctor import NOTE, OK, CheckContext, CheckResult
from oko.cli.working_directory import get_working_directory
from oko.core.errors import Refusal
from oko.io.work.git import Git
from oko.io.work.layout import locate_directory
from oko.io.work.project_file import TRUST_DOCUMENT, read_project


def run_checks(context: CheckContext) -> Iterator[CheckResult]:
    TRUST_DOCUMENT.read(context.home)
    try:
        repository = locate_directory(Git(get_working_directory(), dict(os.environ))).repository
    except Refusal:  # no repository is here
        return
    project = read_project(context.home, repository)
    if not project.is_trusted:
        yield CheckResult("project", NOTE, f"{project.path} is not trusted as it is now", "oko trust")
    elif project.digest:
        yield CheckResult("project", OK, f"{project.path} is valid and trusted")
