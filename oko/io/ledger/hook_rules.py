"""A hook's context for one session. Rules are cached for use during a shared ledger's outage."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from attrs import evolve, frozen

from oko.core.errors import Refusal
from oko.core.ledger.hook_changes import HookScope
from oko.core.ledger.hook_context import HookContext
from oko.core.ledger.records import Rule
from oko.io.ledger.address import DatabaseUrl, read_configured_url
from oko.io.ledger.database import get_ledger
from oko.io.ledger.engines import LedgerUnavailableError
from oko.io.ledger.rules import RuleSet, build_origin_filter, read_standing_rules
from oko.io.ledger.service_ledger import read_service_ledger
from oko.io.storage.checksums import compute_checksum
from oko.io.storage.hook_installer import load_installed_hooks
from oko.io.storage.hook_targets import get_hooks
from oko.io.system.environment import DATABASE_URL_VARIABLE
from oko.io.system.files import replace_file
from oko.io.system.home import Home
from oko.io.system.repository import find_repository_root

_OVERFLOW_DIRECTORY = "rules"


@frozen
class AvailableRules:
    rule_set: RuleSet
    failure: str | None = None


class _RuleCache(msgspec.Struct):
    """A cache in another format is ignored and replaced. The rules of version 1 are global."""

    version: Literal[1, 2]
    rules: list[Rule]
    checksum: bytes | None = None  # of the rules' texts


def load_available_rules(home: Home) -> AvailableRules:
    try:
        if ledger_key := read_service_ledger(home):
            return AvailableRules(
                _read_cache(home, ledger_key),
                f"the service does not answer, and only its {DATABASE_URL_VARIABLE} names the shared ledger; "
                "start it with `oko up`",
            )
        rule_set = read_standing_rules(ledger := get_ledger(home))
    except Refusal as refusal:
        return load_fallback_rules(home, refusal)
    if ledger.address:
        path = _get_cache_path(home, ledger.address.ledger_key)
        rules = list(rule_set.rules)
        with suppress(OSError):  # it is only a fallback
            _update_file(path, msgspec.json.encode(_RuleCache(2, rules, _compute_rules_checksum(rules))))
    return AvailableRules(rule_set)


def load_fallback_rules(home: Home, refusal: Refusal) -> AvailableRules:
    """Falls back to the cache only in an outage. Any other ledger error yields no rules."""
    with suppress(Refusal):
        if isinstance(refusal, LedgerUnavailableError) and (url := read_configured_url(home)):
            return AvailableRules(_read_cache(home, DatabaseUrl(url).ledger_key), str(refusal))
    return AvailableRules(RuleSet(), str(refusal))


def _get_cache_path(home: Home, ledger_key: str) -> Path:
    return Path(home.get_path(f"{ledger_key}.rules.json"))


def _read_cache(home: Home, ledger_key: str) -> RuleSet:
    with suppress(OSError, ValueError):
        cache = msgspec.json.decode(_get_cache_path(home, ledger_key).read_bytes(), type=_RuleCache)
        if cache.checksum in (None, _compute_rules_checksum(cache.rules)):
            return RuleSet(cache.rules)
    return RuleSet()


def _compute_rules_checksum(rules: list[Rule]) -> bytes:
    return compute_checksum("\0".join(rule.text for rule in rules).encode())


def _update_file(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        replace_file(str(path), content, is_durable=False)


class HookSession:
    def __init__(self, home: Home, harness: str, cwd: str) -> None:
        self._home = home
        self._hooks = get_hooks(harness)
        self._cwd = cwd
        scope = load_installed_hooks(home).reach.get(harness.lower(), HookScope(everywhere=True))
        root_path = find_repository_root(cwd)
        # An earlier version recorded a submodule under its own path.
        self._is_repository_scoped = any(
            root_path in (repository, find_repository_root(repository) or repository)
            for repository in scope.repositories
        )
        self.is_in_scope = self._is_repository_scoped or scope.everywhere
        file_id = compute_checksum(os.fsencode(f"{harness.lower()}:{root_path or cwd}")).hex()
        self._overflow_path = Path(home.get_path(_OVERFLOW_DIRECTORY, f"{file_id}.md"))

    def render_context(
        self, available_rules: AvailableRules, program: str, recorder: str | None, part: int | None
    ) -> str | None:
        """Returns None if the text ends before `part`. With no `part`, the CLI runs only this hook."""
        selected_rules = available_rules.rule_set.select_rules(
            self._cwd, is_local_only=self._is_repository_scoped
        )
        context = HookContext(
            rules=selected_rules.rules,
            failure=available_rules.failure,
            unstored=selected_rules.unstored,
            program=program,
            is_repository_only=self._is_repository_scoped,
            recorder=recorder,
            is_local=build_origin_filter(self._cwd, available_rules.rule_set.rules),
        )
        hooks = self._hooks
        limits = hooks.max_context_size, hooks.part_count if part else 1, hooks.measure_text
        parts = context.render_parts(*limits)
        with suppress(OSError, Refusal):  # the text also names the command that prints every rule
            parts_with_path = evolve(context, overflow_path=str(self._overflow_path)).render_parts(*limits)
            if parts_with_path != parts or (self._overflow_path.exists() and not context.failure):
                self._home.ensure_directory(_OVERFLOW_DIRECTORY)
                _update_file(
                    self._overflow_path, evolve(context, recorder=None).render_complete_text().encode()
                )
                parts = parts_with_path
        return dict(enumerate(parts, 1)).get(part or 1)
