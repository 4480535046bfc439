"""Installs the hooks in the CLIs' files. `hooks.json` stores each scope and the original file content."""

import difflib
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from attrs import Factory, define, frozen

from oko.core.errors import Refusal, UsageError
from oko.core.ledger.hook_changes import HookChange, HookScope
from oko.core.user_input import describe_read_error
from oko.harness.hooks import HarnessHooks
from oko.io.storage.documents import Document
from oko.io.storage.hook_targets import HookTarget, find_hook_targets, get_hooks
from oko.io.system.files import lock_file, remove_temporary_files, replace_file
from oko.io.system.home import Home
from oko.io.system.own_program import build_module_command
lazy from oko.io.storage.config import load_config


@frozen
class _EditRecord:
    harness: str
    before: str | None
    after: str
    made: list[str]  # the created directories, deepest first


@frozen
class _FileChange:
    path: str
    current_text: str | None
    after: str | None
    created_directories: Sequence[str] = ()  # to remove with the file


@define
class InstalledHooks:
    reach: dict[str, HookScope] = Factory(dict)  # by harness
    edits: dict[str, _EditRecord] = Factory(dict)  # by path


_HOOKS_DOCUMENT = Document(
    "hooks.json",
    InstalledHooks,
    "the record of the installed hooks",
    remedy="restore it, or move it away and run `oko hooks install`",
)


def build_hook_command(harness: str) -> list[str]:
    """Uses an absolute path and ignores PYTHON variables, since a project's shell may have another Python."""
    return [*build_module_command("oko"), "hooks", "run", "--harness", harness]


def load_installed_hooks(home: Home) -> InstalledHooks:
    return _HOOKS_DOCUMENT.read(home) or InstalledHooks()


def read_text_or_none(path: str) -> str | None:
    try:
        with open(path, encoding="utf-8", newline="") as file:
            return file.read()
    except FileNotFoundError:
        return None


@contextmanager
def translate_file_errors(
    path: str, remedy: str = "correct it, or exclude that CLI with --harness"
) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        raise Refusal(f"{path} cannot be used: {describe_read_error(error)}; {remedy}") from error


class HookInstaller:
    """Plans every change before it applies any."""

    def __init__(self, home: Home, env: Mapping[str, str]) -> None:
        self._home = home
        self._targets = find_hook_targets(home, env)
        self._installed_hooks = load_installed_hooks(home)
        self._file_changes: list[_FileChange] = []
        self.changes: list[HookChange] = []

    def select_targets(self, names: Sequence[str], *, include_undeclared: bool) -> list[HookTarget]:
        """All if `names` is empty. `include_undeclared` adds the installed ones of removed declarations."""
        targets, current_keys = dict(self._targets), {target.key for target in self._targets.values()}
        for path, edit in self._installed_hooks.edits.items():
            if include_undeclared and edit.harness not in current_keys:
                targets[HookTarget(edit.harness, path).name] = HookTarget(edit.harness, path)
        for name in names:
            if name.lower() not in targets:
                load_config(self._home).resolve_harness(self._home, name)  # refuses an unknown name
                raise UsageError(f"{name.lower()} takes no hooks; {', '.join(targets)} do")
        return list(dict.fromkeys(targets[name.lower()] for name in names or targets))

    def plan_install(self, target: HookTarget, repository: str | None) -> None:
        harness = target.key
        hooks, edits = get_hooks(harness), self._installed_hooks.edits
        with translate_file_errors(path := target.path):
            current_text = read_text_or_none(path)
            new_text = hooks.add_hooks(current_text, build_hook_command(harness))
            directories = edits[path].made if path in edits else _list_missing_directories(path)
            edits[path] = _EditRecord(
                harness, self._strip_hook(hooks, path, current_text), new_text, directories
            )
        scope = self._installed_hooks.reach.setdefault(harness, HookScope())
        if repository is None:
            scope.everywhere = True
        elif repository not in scope.repositories:
            scope.repositories.append(repository)
        blocking_reason = None
        with suppress(OSError, ValueError):  # the CLI reports errors in its other settings
            blocking_reason = hooks.find_blocking_reason(
                path,
                lambda requested_path: (
                    new_text if requested_path == path else read_text_or_none(requested_path)
                ),
            )
        diff = _diff_hook_section(hooks, current_text, new_text)
        self.changes.append(HookChange(target.name, path, diff, scope, blocking_reason))
        self._file_changes.append(_FileChange(path, current_text, new_text))

    def skip_target(self, target: HookTarget, reason: str) -> None:
        scope = self._installed_hooks.reach.get(target.key, HookScope())
        self.changes.append(HookChange(target.name, target.path, [], scope, f"not installed: {reason}"))

    def plan_uninstall(self, target: HookTarget, repository: str | None) -> None:
        harness = target.key
        hooks, edits = get_hooks(harness), self._installed_hooks.edits
        # An empty scope stays recorded, since a running session continues to call its hook.
        scope = self._installed_hooks.reach.get(harness, HookScope())
        scope.repositories = [
            other_repository
            for other_repository in scope.repositories
            if repository and other_repository != repository
        ]
        scope.everywhere &= repository is not None
        if scope != HookScope():
            self.changes.append(HookChange(target.name, target.path, [], scope))
            return
        edited_paths = [path for path, edit in edits.items() if edit.harness == harness]
        for path in dict.fromkeys([target.path, *edited_paths]):
            with translate_file_errors(path):
                current_text = read_text_or_none(path)
                new_text = self._strip_hook(hooks, path, current_text)
            self.changes.append(
                HookChange(target.name, path, _diff_hook_section(hooks, current_text, new_text), scope)
            )
            directories = edits.pop(path).made if path in edits else ()
            self._file_changes.append(_FileChange(path, current_text, new_text, directories))

    def _strip_hook(self, hooks: HarnessHooks, path: str, current_text: str | None) -> str | None:
        """The exact original content, unless another program has since changed the file."""
        edit = self._installed_hooks.edits.get(path)
        if edit and edit.after == current_text:
            return edit.before
        stripped_text = current_text and hooks.remove_hooks(current_text)
        if edit and stripped_text != current_text and stripped_text == hooks.remove_hooks(edit.after):
            return edit.before  # only Oko's section was changed
        return stripped_text

    def apply_changes(self) -> None:
        """Records each file's original content first, so that a partial failure can be undone."""
        previous_hooks, planned_hooks = load_installed_hooks(self._home), self._installed_hooks
        merged_hooks = InstalledHooks(
            previous_hooks.reach | planned_hooks.reach, previous_hooks.edits | planned_hooks.edits
        )
        _HOOKS_DOCUMENT.write(self._home, merged_hooks)
        for change in self._file_changes:
            with translate_file_errors(change.path, "fix that and rerun the command to finish the change"):
                _apply_file_change(change)
        if planned_hooks != merged_hooks:
            _HOOKS_DOCUMENT.write(self._home, planned_hooks)


@contextmanager
def open_locked_installer(home: Home, env: Mapping[str, str]) -> Iterator[HookInstaller]:
    with (
        translate_file_errors(path := os.path.join(home.ensure_directory(), "hooks.lock"), "try again"),
        lock_file(path, 10.0),
    ):
        yield HookInstaller(home, env)


def _diff_hook_section(hooks: HarnessHooks, old_text: str | None, new_text: str | None) -> list[str]:
    old_lines, new_lines = (
        hooks.extract_own_content(content or "").splitlines() for content in (old_text, new_text)
    )
    return [line.rstrip() for line in difflib.ndiff(old_lines, new_lines) if line[0] in "+-"]


def _list_missing_directories(path: str) -> list[str]:
    missing_directories = []
    while not os.path.lexists(path := os.path.dirname(path)):
        missing_directories.append(path)
    return missing_directories


def _apply_file_change(change: _FileChange) -> None:
    real_path = os.path.realpath(change.path)  # a symlink into the user's dotfiles stays a symlink
    remove_temporary_files(os.path.dirname(real_path))
    if change.after is None:
        if change.current_text is not None:
            os.unlink(real_path)
        for directory in change.created_directories:
            with suppress(OSError):  # a directory that the CLI now uses stays
                os.rmdir(directory)
    elif change.after != change.current_text:
        os.makedirs(os.path.dirname(real_path), exist_ok=True)
        mode = None if change.current_text is None else stat.S_IMODE(os.stat(real_path).st_mode)
        replace_file(real_path, change.after.encode(), mode=mode)
