"""Describes the JSON form of a type as one line for each key, with no Python name in it."""

import enum
import json
import types
import typing
from collections.abc import Mapping

import attrs
import msgspec

from oko.io.storage.codec import to_camel_case

_SCALAR_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", types.NoneType: "null"}


def describe_type(path, annotation, default=attrs.NOTHING):
    label, children = _classify_type(path, annotation)
    has_default = isinstance(default, str | int | float | types.NoneType)
    suffix = "" if default is attrs.NOTHING else f" = {json.dumps(default)}" if has_default else " (optional)"
    return [f"{path}: {label}{suffix}", *children]


def _classify_type(path, annotation):
    """Returns the type's label, and the lines of the keys below it."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, typing.TypeAliasType):
        return _classify_type(path, annotation.__value__)
    if isinstance(annotation, typing.NewType):
        return _classify_type(path, annotation.__supertype__)
    if origin is typing.Annotated:
        return _classify_type(path, arguments[0])
    if origin is typing.Literal:
        return "|".join(map(json.dumps, arguments)), []
    if origin is typing.Union:
        labels, children = zip(*(_classify_type(path, argument) for argument in arguments), strict=True)
        return "|".join(dict.fromkeys(labels)), [line for lines in children for line in lines]
    if origin is tuple and ... not in arguments:
        return f"[{', '.join(_classify_type(path, argument)[0] for argument in arguments)}]", []
    if origin is not None:
        is_mapping = issubclass(origin, Mapping)
        label, children = _classify_type(f"{path}.*" if is_mapping else f"{path}[]", arguments[is_mapping])
        return f"{'map' if is_mapping else 'list'} of {label}", children
    if annotation in (object, typing.Any):
        return "any", []
    if issubclass(annotation, enum.Enum):
        return "|".join(json.dumps(member.value) for member in annotation), []
    if annotation in _SCALAR_TYPE_NAMES:
        return _SCALAR_TYPE_NAMES[annotation], []
    fields = sorted(_list_fields(annotation), key=lambda field: field[0])
    return "object", [
        line for key, *field_details in fields for line in describe_type(f"{path}.{key}", *field_details)
    ]


def _list_fields(record_type):
    """Yields the key, the type and the default of each field."""
    if issubclass(record_type, msgspec.Struct):
        for field in msgspec.structs.fields(record_type):
            yield field.encode_name, field.type, attrs.NOTHING if field.required else field.default
    elif attrs.has(record_type):
        for field in attrs.fields(attrs.resolve_types(record_type)):
            yield to_camel_case(field.name), field.type, field.default
    else:
        for name, annotation in typing.get_type_hints(record_type).items():
            yield name, annotation, attrs.NOTHING
