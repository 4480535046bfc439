"""The packaged declarations, and the user's overrides of them."""

import json
import os
from collections.abc import Callable, Iterable
from typing import Any

import oko
from oko.core.errors import Refusal
from oko.core.user_input import decode_text, describe_read_error, normalize_key
from oko.io.storage.codec import structure
from oko.io.system.home import Home

_MAX_NUMBER = 10**9


def load_declaration[T](
    home: Home,
    name: str,
    kind: type[T],
    complete_override: Callable[[Any, Any], Any] | None = None,
) -> T:
    """A key that the override omits keeps its packaged value, unless `complete_override` adds it."""
    declaration = _read_json_object(os.path.join(os.path.dirname(oko.__file__), "declarations", name))
    path = home.get_path("declarations", name)
    try:
        if os.path.lexists(path):
            override = _normalize_override(declaration, _read_json_object(path))
            if (version := override.get("version", declaration["version"])) != declaration["version"]:
                raise ValueError(
                    f"it has format {version!r:.20}, and this Oko reads {declaration['version']}"
                )
            if complete_override:
                override = complete_override(declaration, override)
            declaration = _merge_override(declaration, override)
        return structure(declaration, kind)
    except (OSError, ValueError, RecursionError) as error:
        reason = describe_read_error(error)
        raise Refusal(f"the declaration {path} cannot be read: {reason}; correct it or remove it") from error


def normalize_keys[T](pairs: Iterable[tuple[str, T]], names: Iterable[str] = ()) -> dict[str, T]:
    """Maps `Stalled_Call` to `stalledCall`, if that is in `names`. Raises ValueError for a duplicate key."""
    canonical_names = {normalize_key(name): name for name in names}
    result = {}
    for key, value in pairs:
        if (key := canonical_names.get(normalize_key(key), key)) in result:
            raise ValueError(f"the key {key!r:.60} appears twice")
        result[key] = value
    return result


def _read_json_object(path: str) -> Any:
    with open(path, "rb") as file:
        content = file.read()
    if not decode_text(content, "replace").strip():
        return {}
    declaration = json.loads(
        content,
        object_pairs_hook=normalize_keys,
        parse_int=lambda text: int(_parse_number(text)),
        parse_float=_parse_number,
        parse_constant=_parse_number,
    )
    if not isinstance(declaration, dict):
        raise ValueError("it must be a JSON object")
    return declaration


def _parse_number(text: str) -> float:
    if not abs(number := float(text)) <= _MAX_NUMBER:
        raise ValueError(f"{text:.20} is not a number of at most {_MAX_NUMBER:,}")
    return number


def _normalize_override(packaged_value: Any, override: Any) -> Any:
    """A list member is identified by its first key, or is only that name, and inherits packaged values."""
    if isinstance(packaged_value, dict) and isinstance(override, dict):
        normalized_override = normalize_keys(override.items(), packaged_value)
        return {
            key: _normalize_override(packaged_value.get(key), value)
            for key, value in normalized_override.items()
        }
    if isinstance(packaged_value, list) and isinstance(override, list):
        key = next(iter(packaged_value[0]))
        defaults = {member[key]: member for member in packaged_value}
        members = [
            _normalize_override(packaged_value[0], {key: member} if isinstance(member, str) else member)
            for member in override
        ]
        if not all(isinstance(member, dict) and isinstance(member.get(key), str) for member in members):
            raise ValueError(f"each {key} is a name, or an object whose “{key}” is one")
        members_by_name = normalize_keys(((member[key], member) for member in members), defaults)
        return [
            _merge_override(defaults.get(name), _normalize_override(defaults.get(name), member | {key: name}))
            for name, member in members_by_name.items()
        ]
    return override


def _merge_override(packaged_value: Any, override: Any) -> Any:
    """For a list, `override` determines the members and their order."""
    if isinstance(packaged_value, dict) and isinstance(override, dict):
        return packaged_value | {
            key: _merge_override(packaged_value.get(key), value) for key, value in override.items()
        }
    return override
