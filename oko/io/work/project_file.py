"""Reads a repository's `.oko.toml`, and stores which content the operator has trusted."""

import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any

from attrs import AttrsInstance, evolve, fields_dict, frozen

from oko.core.errors import Refusal
from oko.core.limits import MAX_PROJECT_FILE_BYTES
from oko.core.user_input import decode_text, describe_read_error, normalize_key, parse_toml
from oko.core.work.project import PROJECT_FILE_NAME, Project, ProjectSettings
from oko.core.work.team import TeamMember, resolve_member
from oko.io.storage.codec import structure, to_camel_case
from oko.io.storage.declarations import normalize_keys
from oko.io.storage.documents import Document
from oko.io.system.home import Home

_CASELESS_KEYS = ("harness", "role")


@frozen
class _TrustedFiles:
    digests: Mapping[str, str]  # by the file's path


TRUST_DOCUMENT = Document(
    "trusted.json", _TrustedFiles, "the trusted project files", remedy="delete it, and run `oko trust` again"
)


def read_project(home: Home, directory: str, file_name: str = PROJECT_FILE_NAME) -> Project:
    path, settings, digest = os.path.join(directory, file_name), ProjectSettings(), None
    if os.path.lexists(path):
        try:
            content = _read_regular_file(path)
            settings, digest = parse_settings(content), hashlib.sha256(content).hexdigest()
        except (OSError, ValueError, RecursionError) as error:
            raise Refusal(f"{path} cannot be read: {describe_read_error(error)}") from error
    return Project(path=path, settings=settings, digest=digest, trusted_digest=_read_digests(home).get(path))


def record_trust(home: Home, project: Project) -> None:
    digests = {path: digest for path, digest in _read_digests(home).items() if path != project.path}
    TRUST_DOCUMENT.write(
        home, _TrustedFiles(digests | ({project.path: project.digest} if project.digest else {}))
    )


def _read_digests(home: Home) -> Mapping[str, str]:
    return document.digests if (document := TRUST_DOCUMENT.read(home)) else {}


def _read_regular_file(path: str) -> bytes:
    if not os.path.isfile(path):
        raise ValueError("it is not a regular file")
    with open(path, "rb") as file:
        if len(content := file.read(MAX_PROJECT_FILE_BYTES + 1)) > MAX_PROJECT_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_PROJECT_FILE_BYTES:,} bytes")
    return content


def parse_settings(content: bytes) -> ProjectSettings:
    """Raises ValueError with the line and the cause."""
    document = parse_toml(content)
    lines = decode_text(content).splitlines()
    tables = next((document[key] for key in document if key.lower() == "agents"), None)
    if not isinstance(tables, dict):
        return _parse_table(document, ProjectSettings, lines, 0)
    other_keys = {key: value for key, value in document.items() if value is not tables}
    return evolve(_parse_table(other_keys, ProjectSettings, lines, 0), agents=_parse_members(tables, lines))


def _parse_members(tables: Mapping[str, Any], lines: list[str]) -> dict[str, TeamMember]:
    line_indexes = {
        name: _find_line_index(lines, rf"(?i:\W*agents\W*)?\W?{re.escape(name)}\W", 0) for name in tables
    }
    members = {name: _parse_table(tables[name], TeamMember, lines, line_indexes[name]) for name in tables}
    for name in members:
        try:
            resolve_member(name, members)
        except ValueError as error:
            raise ValueError(f"line {line_indexes[name] + 1}, agents.{name:.60}: {error}") from error
    return members


def _parse_table[T: AttrsInstance](table: Any, cls: type[T], lines: list[str], start_index: int) -> T:
    """Each key is first checked alone, since tomllib keeps no positions."""
    if not isinstance(table, dict):
        raise ValueError(f"line {start_index + 1}: expected a table, got {table!r:.40}")
    known_keys = list(map(to_camel_case, fields_dict(cls)))
    table = {
        key: value.lower() if isinstance(value, str) and normalize_key(key) in _CASELESS_KEYS else value
        for key, value in table.items()
    }
    for key, value in table.items():
        try:
            if normalize_key(key) not in map(normalize_key, known_keys):
                raise ValueError(f"the keys are {', '.join(known_keys)}")
            if any("\0" in str(item) for item in (value if isinstance(value, list) else [value])):
                raise ValueError("it contains a NUL character")
            structure(normalize_keys([(key, value)], known_keys), cls)
        except ValueError as error:
            line_index = _find_line_index(lines, rf"\W*{re.escape(key)}\W", start_index)
            raise ValueError(
                f"line {line_index + 1}, {key:.60}: {str(error).partition(' @ $')[0]}"
            ) from error
    return structure(normalize_keys(table.items(), known_keys), cls)


def _find_line_index(lines: list[str], pattern: str, start_index: int) -> int:
    line_indexes = range(start_index, len(lines))
    is_match = re.compile(rf"\s*+(?!#){pattern}").match
    return next((index for index in line_indexes if is_match(lines[index])), start_index)
