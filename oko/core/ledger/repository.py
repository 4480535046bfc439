"""A repository's identity, across its worktrees, its clones and the machines that share a ledger."""

import re

from attrs import frozen

_URL_PATTERN = re.compile(r"(?!file:)[\w+]+://(?:[^/]*@)?(?P<host>[^/@]+?)(?::\d*)?/(?P<path>[^?#]+).*")
_SCP_ADDRESS = re.compile(r"(?:[^/]*@)?(?P<host>[^/:@]+):(?!//)(?P<path>.+)")


@frozen
class Repository:
    path: str  # of its main working tree, or of a deleted directory whose repository is not known
    remote: str | None = None  # as `normalize_remote` returns it
    machine: str | None = None  # the id of the machine that has `path`; None for this one

    remotes: tuple[str, ...] = ()  # all of them, `remote` included
    # Evidence of which checkout it is. Each is None where it cannot be read.
    inode: str | None = None  # of its `.git` or equivalent, with the birth time, since numbers are reused
    # When git created it, in ns; a copy may preserve this, and a clone does not.
    initialized: str | None = None
    commit: str | None = None  # HEAD. Unlike the root commit, it distinguishes projects from one template.

    def is_same(self, other: Repository) -> bool:
        """Whether a rule of this repository applies in `other`, using only the two records.

        It is not symmetric: a fork that lists its upstream gets the upstream's rules, and not the reverse.
        """
        if self.remote and self.remote in (other.remote, *other.remotes):
            return True
        if self.machine != other.machine:
            return False
        if self.inode and self.inode == other.inode:
            return True
        if self.path != other.path:
            return False
        if self.initialized and other.initialized:  # another repository may have reused the path
            return self.initialized == other.initialized
        return not (self.remote and other.remote)


def normalize_remote(url: str) -> str | None:
    """Returns `host/path`, without scheme, credentials or port. None if `url` is a local path."""
    if not (parts := _URL_PATTERN.fullmatch(url) or _SCP_ADDRESS.fullmatch(url)):
        return None
    return f"{parts['host']}/{parts['path'].strip('/').removesuffix('.git')}".lower()
