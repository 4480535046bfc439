"""The directories that Codex trusts, by the `projects` table of the user's configuration."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

from oko.harness.transcripts import resolve_directories

_TRUSTED = "trusted"
_READ_ERRORS = (OSError, ValueError, LookupError, AttributeError)


def needs_trust_prompt(cwd: str, env: Mapping[str, str]) -> bool:
    """Whether Codex would ask without `--remote`. Also true if the result cannot be determined.

    With `--remote` it asks only when `--cd` is given, and then also inside a repository that is trusted.
    """
    directory = Path(cwd)
    try:
        if _find_checkout(directory) is None:
            return (directory / ".codex").exists()
        return _find_trust_entry(directory, env)[1] != _TRUSTED
    except _READ_ERRORS:
        return True


def list_inherited_trust_paths(cwd: str, source_directory: str, env: Mapping[str, str]) -> list[Path]:
    """The directories to trust for one launch, if `source_directory` is trusted and `cwd` has no entry.

    Codex itself misses a trusted subdirectory, and the main checkout of a submodule or a bare repository.
    """
    directory = Path(cwd)
    try:
        trusted_path, level = _find_trust_entry(Path(source_directory), env)
        if level != _TRUSTED or _find_trust_entry(directory, env)[1]:
            return []
        # With only the root trusted, a subdirectory of such a worktree would get the read-only sandbox.
        checkout = _find_checkout(directory)
        return [directory, checkout] if checkout and trusted_path != Path(source_directory) else [directory]
    except _READ_ERRORS:
        return []


def _find_trust_entry(directory: Path, env: Mapping[str, str]) -> tuple[Path, str | None]:
    """The path and the trust level of the entry that applies to `directory`."""
    config_path = Path(resolve_directories(env, "CODEX_HOME", ".codex", "config.toml")[0])
    projects = tomllib.loads(config_path.read_text(encoding="utf-8-sig")).get("projects", {})
    checkout = _find_checkout(directory) or directory
    for path in (directory, checkout, _find_main_checkout(checkout)):
        if level := projects.get(str(path), {}).get("trust_level"):
            return path, level
    return directory, None


def _find_checkout(directory: Path) -> Path | None:
    return next((path for path in (directory, *directory.parents) if (path / ".git").exists()), None)


def _find_main_checkout(checkout: Path) -> Path:
    """A linked worktree's `.git` is a file that names `MAIN/.git/worktrees/NAME`."""
    if not (marker := checkout / ".git").is_file():
        return checkout
    git_directory = (checkout / marker.read_text(encoding="utf-8").removeprefix("gitdir:").strip()).resolve()
    return git_directory.parents[2] if git_directory.parent.name == "worktrees" else checkout
