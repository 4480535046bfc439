"""Tama's catalogue of hooks, where one is installed."""

import os
from typing import Literal

import msgspec
from msgspec import Struct

from oko.core.errors import Refusal
from oko.core.governance.rulings import TamaHook
from oko.core.user_input import decode_text
from oko.io.system.home import Home
from oko.io.transcripts.stores.jsonl import open_transcript

_PATH_VARIABLE = "AGENT_HOOK_REGISTRY"


class _Occurrence(Struct):
    blocking: bool | None = None


class _Entry(Struct):
    id: str
    occurrences: tuple[_Occurrence, ...] | None = None
    aliases: tuple[str, ...] | None = None
    description: str | None = None


class _Catalogue(Struct, rename="camel"):
    agent_hooks: list[_Entry]


class _Registry(Struct):
    catalog: _Catalogue


class _Enforcement(Struct):
    mode: Literal["all", "only"] = "all"
    enabled: frozenset[str] = frozenset()


def find_catalogue_path(home: Home) -> str | None:
    """None if Tama is not installed. A catalogue that the environment specifies must exist."""
    default_path = os.path.join(home.user_home, ".shared-hooks", "registry.json")
    return os.environ.get(_PATH_VARIABLE) or (default_path if os.path.lexists(default_path) else None)


def load_blocking_hooks(home: Home) -> list[TamaHook]:
    if (path := find_catalogue_path(home)) is None:
        return []
    entries = _read_json(path, _Registry, "hook catalogue").catalog.agent_hooks
    path = os.path.join(home.user_home, "Library", "Application Support", "Tama", "hook-enforcement.json")
    enforcement = _Enforcement()
    if os.path.lexists(path):
        enforcement = _read_json(path, _Enforcement, "hook enforcement file")
    return [
        TamaHook(entry.id.strip(), entry.aliases or (), entry.description or "")
        for entry in entries
        if any(occurrence.blocking for occurrence in entry.occurrences or ())
        and (enforcement.mode == "all" or enforcement.enabled & {entry.id, *(entry.aliases or ())})
    ]


def _read_json[T](path: str, cls: type[T], description: str) -> T:
    try:
        with open_transcript(path) as file:  # does not block on a FIFO
            return msgspec.json.decode(decode_text(file.read()), type=cls)
    except (OSError, ValueError, RecursionError) as error:
        raise Refusal(
            f"Tama's {description} in {path} cannot be read: {error}; repair or restore it"
        ) from error
