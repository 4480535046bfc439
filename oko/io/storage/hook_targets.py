"""The settings file in which each harness, built in or declared, gets its hooks."""

from collections.abc import Mapping
from typing import NamedTuple

from oko.core.errors import UsageError
from oko.harness import get_harness, load_harnesses
from oko.harness.hooks import HarnessHooks
from oko.io.system.home import Home
lazy from oko.io.storage.config import load_config


class HookTarget(NamedTuple):
    """`key` is a built-in harness, or `BASE:NAME` for a declared one that has its own settings.

    The hook's command and `hooks.json` use `key`, so both still work once the declaration is removed.
    """

    key: str
    path: str

    @property
    def name(self) -> str:
        return self.key.rpartition(":")[2]


def get_base_harness(key: str) -> str:
    return key.partition(":")[0]


def get_hooks(key: str) -> HarnessHooks:
    if hooks := get_harness(get_base_harness(key)).hooks:
        return hooks
    raise UsageError(f"{key} takes no hooks; {', '.join(list_harnesses_with_hooks())} do")


def list_harnesses_with_hooks() -> list[str]:
    return [name for name, harness in load_harnesses().items() if harness.has_hooks]


def find_hook_targets(home: Home, env: Mapping[str, str]) -> dict[str, HookTarget]:
    """By harness. Those that share a file share one target: the first declared one's, or the base's."""
    default_env = {"HOME": home.user_home}
    env = {**env, **default_env}
    declared_harnesses = [
        harness
        for harness in load_config(home).list_declared_harnesses(home)
        if harness.base in list_harnesses_with_hooks()
    ]
    targets_by_path: dict[str, HookTarget] = {}
    account_targets = {}
    for harness in declared_harnesses:
        hooks = get_hooks(harness.base)
        path = hooks.get_path(harness.build_account_env(env))
        if harness.list_own_roots(home.user_home) and path != hooks.get_path(default_env):
            target = HookTarget(f"{harness.base}:{harness.name}", path)
            account_targets[harness.name] = targets_by_path.setdefault(path, target)
    targets = {}
    for name in list_harnesses_with_hooks():
        path = get_hooks(name).get_path(env)
        account_target = targets_by_path.get(path)
        is_shared = account_target and get_base_harness(account_target.key) == name
        targets[name] = account_target if account_target and is_shared else HookTarget(name, path)
    return targets | {
        harness.name: account_targets.get(harness.name, targets[harness.base])
        for harness in declared_harnesses
    }
