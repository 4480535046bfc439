"""Records the names that the operator gives to agents on hosts, which a push may then show."""

from contextlib import suppress

from oko.api.launch import LaunchResponse
from oko.api.start import RenameSessionResponse
from oko.api.work_start import StartWorkResponse
from oko.core.errors import UsageError
from oko.core.hosts.addresses import split_address
from oko.core.inbox.operator_events import OperatorNamedAgent
from oko.core.terminals import validate_name
from oko.service.context import RequestContext

_MAX_RECORDED_NAMES = 32  # of one reply, so that a host cannot evict the other machines' names


def record_operator_names(context: RequestContext, request: object, response: object) -> None:
    """`response` is a host's, qualified. A resume has no `name` parameter: it keeps a name of any origin."""
    if not (context.caller.is_operator and hasattr(request, "name")):
        return
    for row in (
        response.agents[:_MAX_RECORDED_NAMES] if isinstance(response, StartWorkResponse) else [response]
    ):
        if isinstance(row, LaunchResponse | RenameSessionResponse):
            with suppress(UsageError):
                validate_name(split_address(row.name)[0])
                context.fleet.operator_events.publish_event(OperatorNamedAgent(row.name))
