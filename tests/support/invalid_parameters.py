"""Calls of every method, each with one invalid or edge-case parameter."""

import json
import math
from collections.abc import Mapping
from functools import reduce
from types import NoneType, UnionType
from typing import NamedTuple, TypeAliasType, Union, get_args, get_origin

import attrs

from oko.api import OPERATIONS
from oko.io.storage.codec import to_camel_case
from tests.support.raw_socket import RawSocketClient

_NESTED_LIST = reduce(lambda nested_value, _: [nested_value], range(25), [])
_BOUNDARY_STRINGS = ("", " ", "a\0b", "\ud800", "\udc80", "-x", "%_*\"'(", "9" * 5000, "x" * 2_000_000)
_BOUNDARY_INTEGERS = (0, -1, 2**31, 2**53, -(2**53), 2**63, -(2**63) - 1, 10**400)
_BOUNDARY_FLOATS = (-0.5, 1e-320, 1e15, 1e308, -1e308)
_NON_FINITE_FLOATS = (math.nan, math.inf, -math.inf)

_VALID_VALUES = {
    "id": "a",
    "ids": ["a"],
    "session": "a",
    "name": "a",
    "text": "Hello.",
    "title": "It fails",
    "reason": "Because.",
    "by": "operator",
    "cwd": ".",
    "repo": ".",
    "output": "a.c:1:1: error: no",
    "revision": "HEAD",
    "harness": "demo",
    "role": "supervisor",
    "decision": "deny",
    "keys": ["down"],
    "command": "/compact",
    "message": "M1",
    "size": [80, 24],
    "seconds": 0.01,
    "budget": 5,
    "on": False,
    "waiting": {},
    "kind": "order",
    "state": "done",
    "number": 1,
    "words": "hello",
    "until": "idle",
    "wait": "W1",
    "protocol": 1,
    "version": "0",
    "machine": "m",
}
# Extra parameters, by method or namespace, that a call needs to pass initial validation.
_EXTRA_PARAMS = {
    "blockers": {"id": "B1"},
    "blockers.record": {"session": "a", "item": "The release", "waitsOn": "D1", "reason": "It needs that"},
    "defects": {"id": "D1"},
    "defects.assign": {"owner": "a"},
    "defects.note": {"text": "Again."},
    "hooks": {"harness": "claude", "harnesses": ["claude"]},
    "hosts.add": {"name": "-", "destination": "-"},  # one of them stays invalid, so no call runs ssh
    "instructions": {"id": "I1", "reason": "Because.", "as": "acted"},
    "model.set": {"url": "http://127.0.0.1:1/v1", "model": "m"},
    "rulings": {"id": "R1", "text": "No ssh.", "subjects": ["no-ssh"], "by": "operator"},
    "sessions.answer": {"decision": "deny"},
    "sessions.ask": {"timeout": 0.01},
    "sessions.send": {"id": "a", "submit": True},
    "sessions.wait": {"ids": ["a"], "timeout": 0.01},
    "sessions.watch": {"seconds": 0.01},
    "tasks": {"sessions": ["a"]},
}


class InvalidCall(NamedTuple):
    method: str
    params: dict
    field: str
    is_wrong_type: bool  # if false, Oko may accept the value

    def __repr__(self):
        return f"{self.method} {self.field}={self.params[self.field]!a:.40}"

    def find_fault(self, oko, timeout_seconds=60):
        """Makes the call and returns a description of an unexpected response, or None."""
        with RawSocketClient(oko, timeout_seconds) as client:
            error = client.answer({"id": 1, "method": self.method, "params": self.params}).get("error")
        if self.is_wrong_type:
            is_expected = error and error["code"] == -32602 and self.field in error["message"]
        else:
            is_expected = not error or (error["code"] != -32603 and " crashed " not in error["message"])
        return None if is_expected else f"{self}: {json.dumps(error):.300}"


def create_referenced_records(oko):
    """Creates the agent and the records that the valid values refer to."""
    oko.start("a")
    oko.call("sessions.send", id="a", text="Hello.", submit=True, defect="new")
    oko.call("defects.record", title="It fails")


def generate_invalid_calls():
    for name, method in sorted(OPERATIONS.items()):
        fields = {
            to_camel_case(item.name): item for item in attrs.fields(attrs.resolve_types(method.request_type))
        }
        valid_params = {
            key: _VALID_VALUES[key] for key, item in fields.items() if item.default is attrs.NOTHING
        }
        extra_params = _EXTRA_PARAMS.get(name.partition(".")[0], {}) | _EXTRA_PARAMS.get(name, {})
        valid_params |= {key: value for key, value in extra_params.items() if key in fields}
        yield InvalidCall(name, valid_params | {"nonsense": 1}, "nonsense", True)
        for key, field in fields.items():
            yield from (
                InvalidCall(name, valid_params | {key: item}, key, True)
                for item in _list_wrong_type_values(field.type)
            )
            yield from (
                InvalidCall(name, valid_params | {key: item}, key, False)
                for item in _list_boundary_values(field.type)
            )


def _split_type(annotation):
    """Returns the container type, or the type itself, and its type arguments."""
    if get_origin(annotation) in (Union, UnionType):
        (annotation,) = set(get_args(annotation)) - {NoneType}
    annotation = (
        annotation.__value__
        if isinstance(annotation, TypeAliasType)
        else getattr(annotation, "__supertype__", annotation)
    )
    container = get_origin(annotation) or annotation
    return dict if container is Mapping else container, get_args(annotation)


def _list_wrong_type_values(annotation):
    annotation, _ = _split_type(annotation)
    samples = {bool: True, float: 1.5, str: "x", tuple: [], dict: {}}
    return [
        *(sample for sample_type, sample in samples.items() if not issubclass(annotation, sample_type)),
        *_NON_FINITE_FLOATS,
        _NESTED_LIST,
    ]


def _list_boundary_values(annotation):
    annotation, type_arguments = _split_type(annotation)
    if annotation is tuple:
        return [
            [],
            *(
                [sample] * (1 if type_arguments[-1] is ... else 2)
                for sample in (None, *_list_boundary_values(type_arguments[0]))
            ),
        ]
    if annotation is dict:
        return [
            *({sample: "x"} for sample in _BOUNDARY_STRINGS),
            *({"a": sample} for sample in (None, *_list_boundary_values(type_arguments[1]))),
        ]
    return [
        None,
        *{bool: (), int: _BOUNDARY_INTEGERS, float: _BOUNDARY_INTEGERS + _BOUNDARY_FLOATS}.get(
            annotation, _BOUNDARY_STRINGS
        ),
    ]
