"""Oko's JSON state files. Each is replaced atomically, and has a format `version`."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from attrs import frozen
from msgspec import structs

from oko.core.errors import Refusal
from oko.io.storage import creation_markers
from oko.io.storage.formats import NewerFormatError
from oko.io.system.files import replace_file
from oko.io.system.home import Home
lazy from oko.core.user_input import describe_read_error
lazy from oko.io.storage.codec import structure, unstructure


@frozen
class Document[T]:
    name: str
    kind: type[T]  # of all its keys but `version`: an attrs class, or for a long document a msgspec struct
    description: str
    remedy: str = "repair or restore the file, which Oko left as it is"
    is_optional: bool = False  # has no creation marker, so a deleted file reads as never written
    # Step N edits the JSON of format N into that of format N + 1. A released step never changes.
    migrations: Sequence[Callable[[dict[str, Any]], None]] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def read(self, home: Home) -> T | None:
        """None if it was never written."""
        path = home.get_path(self.name)
        try:
            if not creation_markers.is_register_present(home, self.name):
                return None
        except Refusal as refusal:
            raise Refusal(f"{self.description} in {path} cannot be read: {refusal}") from refusal
        try:
            with open(path, "rb") as file:
                stored_document = json.load(file)
            version = stored_document.pop("version", None) if isinstance(stored_document, dict) else None
            if type(version) is not int or version < 1:
                raise ValueError('it is not an object with a whole number as its "version"')
            if version > self.version:
                raise NewerFormatError(f"{self.description} in {path}", version, self.version)
            for migration in self.migrations[version - 1 :]:
                migration(stored_document)
            is_struct = issubclass(self.kind, msgspec.Struct)
            return (
                msgspec.convert(stored_document, self.kind)
                if is_struct
                else structure(stored_document, self.kind)
            )
        except (OSError, ValueError, RecursionError) as error:
            reason = describe_read_error(error)
            raise Refusal(f"{self.description} in {path} cannot be read: {reason}; {self.remedy}") from error

    def read_best_effort(self, home: Home) -> T | None:
        with suppress(Refusal):
            return self.read(home)
        return None

    def write(self, home: Home, value: T) -> None:
        home.ensure_directory()
        path = home.get_path(self.name)
        try:
            replace_file(path, self._encode_document(value) + b"\n")
        except OSError as error:
            raise Refusal(f"{self.description} in {path} cannot be written: {error}") from error
        if not self.is_optional:
            creation_markers.mark_created(home, self.name)

    def write_best_effort(self, home: Home, value: T) -> bool:
        """Returns whether it was written. It runs on the service's event loop, so it does not fsync."""
        with suppress(OSError):
            replace_file(home.get_path(self.name), self._encode_document(value), is_durable=False)
            return True
        return False

    def _encode_document(self, value: T) -> bytes:
        if isinstance(value, msgspec.Struct):  # `to_builtins` would copy a long document
            fields = {field.encode_name: getattr(value, field.name) for field in structs.fields(value)}
        else:
            fields = unstructure(value)
        return msgspec.json.encode({"version": self.version, **fields})
