"""Converts a typed request to parameters, and a result to its typed response."""

import os
from typing import Any

from attrs import asdict, fields_dict
from msgspec import ValidationError

from oko.api.operation import AnyOperation
from oko.core.errors import Refusal
from oko.io.storage.codec import structure_reply, to_camel_case, unstructure
from oko.io.system.environment import DATABASE_URL_VARIABLE

type Params = dict[str, Any]


def encode_request(operation: AnyOperation, request: Any) -> Params:
    # Uses each value's runtime type: the field's type would split a string passed for a list.
    fields = asdict(request, recurse=False)
    return add_caller_context(
        operation, {to_camel_case(name): unstructure(value) for name, value in fields.items()}
    )


def decode_response[R](value: object, cls: type[R]) -> R:
    try:
        return structure_reply(value, cls)
    except (LookupError, TypeError, ValueError, ValidationError) as error:
        raise Refusal(
            f"the service's {cls.__name__} cannot be read ({error!r}), so it may be of another version than "
            "this client. The request may have been carried out; `oko down` and `oko up` switch the service "
            "to the installed version without ending the agents"
        ) from error


def add_caller_context(operation: AnyOperation, params: Params) -> Params:
    """Uses this process's working directory and environment, as a command does, and not the service's."""
    defaults: Params = {
        "env": dict(os.environ),
        "database": os.environ.get(DATABASE_URL_VARIABLE, "").strip() or None,
    }
    if operation.name.startswith(("defects.", "team.", "work.")):
        defaults["cwd"] = "."  # elsewhere it is required, or a filter
    declared_fields = fields_dict(operation.request_type)
    params = params | {
        key: value
        for key, value in defaults.items()
        if key in declared_fields and params.get(key) in (None, {})
    }
    is_remote = params.get("host") is not None or "@" in str(params.get("name"))
    if is_remote and isinstance(cwd := params.get("cwd"), str | os.PathLike) and cwd != ".":
        return params | {"cwd": os.fspath(cwd)}  # the host resolves it
    return params | {
        key: os.path.abspath(os.path.expanduser(params[key]))
        for key in ("cwd", "repo", "here", "applicable", "file")
        if isinstance(params.get(key), str | os.PathLike)
    }
