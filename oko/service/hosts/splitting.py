"""Splits a request by the hosts that it names, and merges the responses of its parts."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from attrs import NOTHING, Factory, evolve, fields_dict, frozen

from oko.api.ask import AskResponse, FailedQuestion
from oko.api.inbox import InboxItems
from oko.api.operation import AnyOperation
from oko.api.session_wait import WaitResponse
from oko.api.work_merge import MergeWorkResponse, RemoveWorkResponse
from oko.core.delivery.records import NEW_DEFECT
from oko.core.delivery.state import DeliveryStatus
from oko.core.entries import ReadError
from oko.core.errors import UsageError
from oko.core.hosts.addresses import split_address
from oko.core.hosts.teams import PeerCall
from oko.core.send_report import FailedMessage, SendReport
from oko.core.work.results import FailedWork
from oko.io.storage.codec import to_camel_case, unstructure

type HostFinder = Callable[[str], str | None]  # returns the host of an address, or None if it is local

_REFERENCE_FIELDS = ("defect", "supervisor")  # they name a record of the machine that serves the request
_LOCAL_FIELDS = frozenset({"env", "umask", "host", "local"})  # these describe this machine

# By response type: the response in which one target has failed. Any other request names a single machine.
_FAILURE_BUILDERS: Mapping[type, Callable[[str, str], Any]] = {
    SendReport: lambda name, cause: SendReport(
        None, failed=[FailedMessage(name, None, DeliveryStatus.REFUSED, "", cause, None)]
    ),
    AskResponse: lambda name, cause: AskResponse(failed=[FailedQuestion(name=name, cause=cause)]),
    MergeWorkResponse: lambda name, cause: MergeWorkResponse([], [FailedWork(name=name, cause=cause)]),
    RemoveWorkResponse: lambda name, cause: RemoveWorkResponse([], [FailedWork(name=name, cause=cause)]),
    InboxItems: lambda name, cause: InboxItems([], [ReadError(name, cause)]),
}


@frozen
class RequestPart:
    host: str | None
    request: Any  # with only this machine's targets, as it names them
    addresses: list[str] = Factory(list)  # those targets, as the caller named them
    peer: PeerCall | None = None
    key: str | None = None  # the idempotency key of an act, if one was chosen in advance
    has_local_items: bool = False  # it starts tasks whose items are recorded here


def split_request(operation: AnyOperation, request: Any, find_host: HostFinder) -> list[RequestPart]:
    """Returns a part for each machine that `request` names, or none if it names no target."""
    assert operation.route
    values = {name: getattr(request, name) for name in operation.route.target_fields}
    explicit_host = getattr(request, "host", None)
    default_host = None if explicit_host is None else explicit_host.lower()
    targets: dict[str | None, list[tuple[str, str]]] = {} if default_host is None else {default_host: []}
    for name, value in values.items():
        for address in value if isinstance(value, tuple) else () if value is None else (value,):
            targets.setdefault(find_host(address) or default_host, []).append((name, address))
    if len(targets) > 1 and operation.response_type not in (*_FAILURE_BUILDERS, WaitResponse):
        machines = " and ".join(host or "this machine" for host in targets)
        raise UsageError(f"{operation.name} takes the agents of one machine; got those of {machines}")

    def build_part(host: str | None, pairs: list[tuple[str, str]]) -> RequestPart:
        changes: dict[str, Any] = {}
        for name, value in values.items():
            addresses = (address for field, address in pairs if field == name)
            names = tuple(split_address(other)[0] if find_host(other) else other for other in addresses)
            changes[name] = names if isinstance(value, tuple) else next(iter(names), None)
        return RequestPart(host, evolve(request, **changes), [address for _, address in pairs])

    return [build_part(host, pairs) for host, pairs in targets.items()]


def build_params(request: Any, host: str, user_home: str) -> dict[str, Any]:
    """The JSON of `request` for `host`. It omits defaults, which an older Oko may not have as fields."""
    params = {}
    for name, field in fields_dict(type(request)).items():
        value = getattr(request, name)
        if name in _LOCAL_FIELDS or (field.default is not NOTHING and value == field.default):
            continue
        if name == "cwd":
            if not hasattr(request, "host"):
                continue  # it selects the default target, and this request names one
            value = convert_directory(value, user_home)
        elif name in _REFERENCE_FIELDS and not (name == "defect" and value.lower() == NEW_DEFECT):
            value = _strip_host(name, value, host)
        elif name in ("name", "text_of") and split_address(value)[1] == host:
            value = split_address(value)[0]
        params[to_camel_case(name)] = unstructure(value)
    return params


def convert_directory(directory: str, user_home: str) -> str:
    """The host resolves a relative path against its own home directory."""
    path = PurePath(directory)
    return next(
        (str(path.relative_to(root)) for root in ("~", user_home) if path.is_relative_to(root)), directory
    )


def _strip_host(field: str, address: str, host: str) -> str:
    identifier, named_host = split_address(address)
    if named_host != host:
        raise UsageError(
            f"--{field} {address} is not on {host}, where the target is; one that is there is written "
            f"{identifier}@{host}"
        )
    return identifier


def build_failures(operation: AnyOperation, addresses: Sequence[str], cause: str) -> Any:
    """Returns the response in which each of `addresses` has failed."""
    build_failure = _FAILURE_BUILDERS[operation.response_type]
    return merge_responses([build_failure(address, cause) for address in addresses])


def merge_responses[R](responses: Sequence[R]) -> R:
    """Concatenates each list. Any other field has the value on which the responses agree, or else None."""
    first_response: Any = responses[0]
    changes: dict[str, Any] = {}
    for name in fields_dict(type(first_response)):
        values = [getattr(response, name) for response in responses]
        if isinstance(values[0], list | tuple):
            changes[name] = [*rows for rows in values]
        else:
            distinct_values = set(values) - {None}
            changes[name] = distinct_values.pop() if len(distinct_values) == 1 else None
    merged_response: R = evolve(first_response, **changes)
    return merged_response
