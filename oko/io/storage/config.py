"""The user's `config.toml`."""

import os
from collections.abc import Mapping
from typing import Any

from attrs import Factory, field, fields_dict, frozen

from oko.core.devices import DEFAULT_PUBLIC_PORT, parse_public_origin
from oko.core.errors import Refusal, UsageError
from oko.core.inbox.push_settings import has_url_scheme, redact_urls, validate_notify_urls
from oko.core.keys import DEFAULT_DETACH_KEY, DEFAULT_NEXT_KEY, encode_control_key
from oko.core.terminals import LaunchRecord
from oko.core.usage.prices import ModelOverride
from oko.harness import load_harnesses
from oko.io.storage import harness_config
from oko.io.storage.harness_config import HarnessConfig, ResolvedHarness
from oko.io.system.home import Home
lazy from oko.core.user_input import describe_read_error, parse_toml
lazy from oko.core.work.workspace import validate_budget
lazy from oko.io.storage.codec import structure, to_camel_case
lazy from oko.io.storage.declarations import normalize_keys


@frozen(kw_only=True)
class Config:
    harness: Mapping[str, HarnessConfig] = Factory(dict)
    default_harness: str | None = None
    detach_key: str = DEFAULT_DETACH_KEY
    next_key: str = DEFAULT_NEXT_KEY  # while attached, switches to the next agent in the inbox
    supervisors_answer: bool = False  # may a supervisor answer its executors' dialogs?
    continue_after_usage_limit: bool = False  # may the control pass continue an agent once its limit resets?
    database_url: str | None = field(default=None, repr=False)  # of a shared ledger
    notify: tuple[str, ...] = ()  # a command that is run for each new sign
    notify_urls: tuple[str, ...] = field(default=(), repr=False)  # Apprise URLs, which are secrets
    notify_summary: bool = False  # may a push hold its item's summary, which an agent wrote?
    public_url: str | None = None  # the HTTPS origin of the user's proxy to the dashboard
    public_port: int = DEFAULT_PUBLIC_PORT  # on loopback, to which that proxy forwards
    keys: Mapping[str, tuple[str, ...]] = Factory(dict)  # the terminal UI's keys, by action
    desktop_notifications: bool = True  # for each new inbox item
    models: Mapping[str, ModelOverride] = Factory(dict)  # by model name or glob pattern
    budget: float | None = None  # US dollars, for each agent; 0 means none

    @property
    def public_origin(self) -> str | None:
        """Raises ValueError, which `load_config` has ruled out."""
        return None if self.public_url is None else parse_public_origin(self.public_url)

    def get_harness_config(self, harness: str) -> HarnessConfig:
        return self.harness.get(harness, HarnessConfig())

    def resolve_harnesses(self, home: Home) -> dict[str, ResolvedHarness]:
        return harness_config.resolve_harnesses(self.harness, home.user_home)

    def resolve_harness(self, home: Home, name: str) -> ResolvedHarness:
        harnesses = self.resolve_harnesses(home)
        if harness := harnesses.get(name.lower()):
            return harness
        raise UsageError(f"the harness is one of {', '.join(harnesses)}; got {name}")

    def validate_default_harness(self, home: Home) -> None:
        """`load_config` does not, so that removing that declaration disables no other setting."""
        harnesses = self.resolve_harnesses(home)
        if self.default_harness is not None and self.default_harness.lower() not in harnesses:
            raise Refusal(
                f"defaultHarness in {home.get_path('config.toml')} is {self.default_harness!r:.60}, "
                f"which is none of {', '.join(harnesses)}"
            )

    def list_declared_harnesses(self, home: Home) -> list[ResolvedHarness]:
        harnesses = self.resolve_harnesses(home).values() if self.harness else ()
        return [harness for harness in harnesses if harness.is_declared]


def load_config(home: Home) -> Config:
    path = home.get_path("config.toml")
    if not os.path.lexists(path):
        return Config()
    try:
        with open(path, "rb") as file:
            raw_config = _normalize_table(Config, parse_toml(file.read()))
        if isinstance(tables := raw_config.get("harness"), dict):
            raw_config["harness"] = _normalize_harness_tables(tables)
        if isinstance(tables := raw_config.get("models"), dict):
            raw_config["models"] = {name: _normalize_table(ModelOverride, tables[name]) for name in tables}
        validate_notify_urls(raw_config.get("notifyUrls", []))
        config = structure(raw_config, Config)
        if config.notify and has_url_scheme(config.notify[0]):  # the failure to run it would quote it
            raise ValueError("`notify` is a command; a URL belongs in `notifyUrls`")
        config.list_declared_harnesses(home)  # validates them
        validate_budget(config.budget)
        _ = config.public_origin  # validates it
        if not 0 < config.public_port < 1 << 16:
            raise ValueError(f"`publicPort` must be from 1 to 65535; got {config.public_port}")
        encode_control_key(config.detach_key, "detachKey")
        encode_control_key(config.next_key, "nextKey")
    except (OSError, ValueError, RecursionError, UsageError) as error:
        # An error quotes the value of a wrong key, which may be a secret URL. So it is not chained either.
        reason = f"{redact_urls(describe_read_error(error))}; correct it or remove it"
        raise Refusal(f"the configuration in {path} cannot be read: {reason}") from None
    return config


def reload_config(home: Home, fallback_config: Config) -> Config:
    """For a setting that applies without a service restart. `oko doctor` reports an unreadable file."""
    try:
        return load_config(home)
    except Refusal:
        return fallback_config


def find_message_refusal(home: Home, launch: LaunchRecord) -> str | None:
    """Returns why only the operator's own text may be typed to the agent of `launch`, or None."""
    if not (launch.is_plain_program and launch.declaration):
        return None
    name, harness = launch.harness_name, None
    try:
        harness = load_config(home).resolve_harnesses(home).get(name)
    except Refusal as refusal:
        remedy = str(refusal)
    else:
        table = f"[harness.{name}]" if harness else "a [harness.NAME] table that declares its command"
        remedy = f"if it runs no text, set acceptsMessages = true under {table} in ~/.oko/config.toml"
    if harness and harness.accepts_messages:
        if harness.command == launch.declaration.command:
            return None
        remedy = "acceptsMessages is set for another `command` than the one that it runs, so restart it"
    return (
        f"{launch.name or name} is a plain program, which might run a message as a command, so Oko types "
        f"only the operator's own text into it; {remedy}"
    )


def _normalize_harness_tables(tables: dict[str, Any]) -> dict[str, Any]:
    tables = normalize_keys(((name.lower(), table) for name, table in tables.items()), load_harnesses())
    tables = {name: _normalize_table(HarnessConfig, table) for name, table in tables.items()}
    for name, table in tables.items():
        if isinstance(table, dict) and table.get("command") == [] and name not in load_harnesses():
            raise ValueError(
                f"`command` of [harness.{name:.60}] is empty; it takes a program and its arguments"
            )
    return tables


def _normalize_table(cls: type, table: Any) -> Any:
    keys = map(to_camel_case, fields_dict(cls))
    return normalize_keys(table.items(), keys) if isinstance(table, dict) else table
