"""The boundary between attrs values and JSON: camelCase outside, and no silent coercion."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import cache
from types import GenericAlias
from typing import Any, get_args, get_origin

import attrs
import cattrs
import msgspec
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
from cattrs.v import format_exception

from oko.core.durations import HOUR_SECONDS, Hours, Seconds, parse_duration
from oko.core.os_text import OsText

_MAX_PARSED_DURATION = 10**9  # in the field's unit, as for a number in a declaration

_converter = cattrs.Converter(unstruct_collection_overrides={Sequence: list, tuple: list, frozenset: sorted})


def to_camel_case(name: str) -> str:
    """`recorded_by` becomes `recordedBy`; `from_`, which avoids a keyword, becomes `from`."""
    first_word, *remaining_words = name.split("_")
    return first_word + "".join(word.capitalize() for word in remaining_words)


def _build_renames(cls: type) -> dict[str, Any]:
    return {field.name: override(rename=to_camel_case(field.name)) for field in attrs.fields(cls)}


@_converter.register_unstructure_hook_factory(attrs.has)
@cache  # cattrs discards its own cache whenever it meets a new collection type
def _build_unstructure_hook(cls: type) -> Callable[[Any], Any]:
    return make_dict_unstructure_fn(cls, _converter, **_build_renames(cls))


@_converter.register_structure_hook_factory(attrs.has)
@cache
def _build_structure_hook(cls: type) -> Callable[[Any, Any], Any]:
    build: Callable[[Any, Any], Any] = make_dict_structure_fn(
        cls, _converter, _cattrs_forbid_extra_keys=True, **_build_renames(cls)
    )
    return lambda value, _: build(_require_type(value, Mapping, "an object"), cls)


def _is_variadic_tuple(cls: Any) -> bool:
    return get_origin(cls) is tuple and get_args(cls)[-1] is Ellipsis


@_converter.register_structure_hook_factory(_is_variadic_tuple)
def _build_tuple_hook(cls: Any) -> Callable[[Any, Any], Any]:
    # By default, cattrs would structure a string as a list of its characters.
    list_type: Any = GenericAlias(list, get_args(cls)[:1])
    return lambda value, _: tuple(_converter.structure(_require_type(value, list, "a list"), list_type))


class _WrongTypeError(ValueError):
    pass


def _require_type(value: Any, cls: Any, expected_description: str) -> Any:
    if not isinstance(value, cls) or (isinstance(value, bool) and cls is not bool):
        raise _WrongTypeError(f"expected {expected_description}, got {value!r:.40}")
    return value


def _structure_text(value: Any, _: object) -> str:
    text: str = _require_type(value, str, "a string")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise _WrongTypeError(f"the text is not UTF-8 at character {error.start}") from error
    return text


def _structure_os_text(value: Any, _: object) -> OsText:
    with suppress(UnicodeEncodeError):
        if b"\0" not in os.fsencode(_require_type(value, str, "a string")):
            return OsText(value)
    raise _WrongTypeError(f"{value!r:.40} contains a NUL or cannot be encoded as a path")


def _structure_number(value: Any, cls: type[float]) -> float:
    # JavaScript would round a larger integer. NaN fails every comparison.
    accepted_types, expected_description, max_magnitude = (
        (int, "a whole number", 2**53) if cls is int else (int | float, "a number", sys.float_info.max)
    )
    if not abs(_require_type(value, accepted_types, expected_description)) <= max_magnitude:
        raise _WrongTypeError(
            f"expected {expected_description} within ±{max_magnitude:.0e}, got {value!r:.40}"
        )
    return cls(value)


def _structure_duration(value: Any, unit_seconds: int) -> float:
    if not isinstance(value, str):
        return _structure_number(value, float)
    if (duration := parse_duration(value, unit_seconds)) > _MAX_PARSED_DURATION:
        raise _WrongTypeError(f"the duration {value!r:.40} is too long")
    return duration


def _structure_enum(value: Any, cls: type[StrEnum]) -> StrEnum:
    if value not in list(cls):
        raise _WrongTypeError(f"expected one of {', '.join(cls)}, got {value!r:.40}")
    return cls(value)


_converter.register_structure_hook(str, _structure_text)
_converter.register_structure_hook(StrEnum, _structure_enum)
_converter.register_structure_hook(OsText, _structure_os_text)
_converter.register_structure_hook(bool, lambda value, _: _require_type(value, bool, "true or false"))
_converter.register_structure_hook(int, _structure_number)
_converter.register_structure_hook(float, _structure_number)
_converter.register_structure_hook(Seconds, lambda value, _: _structure_duration(value, 1))
_converter.register_structure_hook(Hours, lambda value, _: _structure_duration(value, HOUR_SECONDS))

# Attribute names in cattrs and attrs errors: the path that ends a message, or its first word.
_ATTRIBUTE_PATTERN = re.compile(r"^'\w+'(?= must )|(?<=\.)\w+(?=[\w.\[\]'-]*$)")


def _format_error(error: BaseException, cls: type | None) -> str:
    return str(error) if type(error) in (_WrongTypeError, ValueError) else format_exception(error, cls)


def structure[T](value: object, kind: type[T]) -> T:
    """Raises ValueError with each error and its path."""
    try:
        return _converter.structure(value, kind)
    except cattrs.BaseValidationError as error:
        messages = cattrs.transform_error(error, format_exception=_format_error)
        renamed_messages = (
            _ATTRIBUTE_PATTERN.sub(lambda name: to_camel_case(name[0]), message) for message in messages
        )
        raise ValueError("; ".join(renamed_messages)) from error


def structure_reply[T](value: object, cls: type[T]) -> T:
    """For a reply from the service. It is trusted, and a newer service may add keys."""
    return _get_reply_converter().structure(value, cls)


@cache
def _get_reply_converter() -> cattrs.Converter:
    converter = cattrs.Converter(detailed_validation=False)
    converter.register_structure_hook_factory(
        attrs.has, lambda cls: make_dict_structure_fn(cls, converter, **_build_renames(cls))
    )
    converter.register_structure_hook(msgspec.Struct, msgspec.convert)
    converter.register_structure_hook_func(lambda cls: cls is object, lambda value, _: value)
    return converter


def structure_untrusted[T](value: object, cls: type[T]) -> T:
    """For a value from another machine: as strict as `structure`, but a newer Oko may add keys."""
    try:
        return _get_untrusted_converter().structure(value, cls)
    except cattrs.BaseValidationError as error:
        raise ValueError("; ".join(cattrs.transform_error(error, format_exception=_format_error))) from error
    except (TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"expected a {cls.__name__}: {error}") from error


@cache
def _get_untrusted_converter() -> cattrs.Converter:
    converter = _converter.copy()

    @converter.register_structure_hook_factory(attrs.has)
    @cache
    def build_record_hook(cls: type) -> Callable[[Any, Any], Any]:
        build: Callable[[Any, Any], Any] = make_dict_structure_fn(cls, converter, **_build_renames(cls))
        return lambda value, _: build(_require_type(value, Mapping, "an object"), cls)

    @converter.register_structure_hook_factory(_is_variadic_tuple)
    def build_tuple_hook(cls: Any) -> Callable[[Any, Any], Any]:
        list_type: Any = GenericAlias(list, get_args(cls)[:1])
        return lambda value, _: tuple(converter.structure(_require_type(value, list, "a list"), list_type))

    converter.register_structure_hook(msgspec.Struct, msgspec.convert)
    return converter


def unstructure(value: object) -> Any:
    return _converter.unstructure(value)


def encode(value: object) -> bytes:
    """One line of JSON."""
    return msgspec.json.encode(unstructure(value))
