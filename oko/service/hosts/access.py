"""What a caller may do on a host."""

from oko.api.operation import Access, AnyOperation, RouteEffect
from oko.api.roles import RolesOperations
from oko.api.start import StartOperations
from oko.api.work_start import WorkStartOperations
from oko.core.hosts.teams import PeerCall
from oko.service.context import RequestContext
from oko.service.hosts.splitting import RequestPart


def is_public_read(operation: AnyOperation) -> bool:
    route = operation.route
    return route is not None and route.effect is RouteEffect.READ and operation.access is Access.ANY_SESSION


def require_host_access(
    context: RequestContext, operation: AnyOperation, part: RequestPart, peer: PeerCall | None
) -> None:
    """The check before anything but a public read is forwarded.

    `peer` is set for a session that has had an executor on that host, which then applies the rules of a
    session to the call. A call with no `peer` runs there as the operator.
    """
    if context.caller.is_operator:
        return
    request, targets = part.request, ", ".join(part.addresses) or f"the host {part.host}"
    is_answer_denied = operation.access is Access.ANSWERER and not context.supervisors_answer
    if (
        not peer
        or is_answer_denied
        or operation.access is Access.NO_SESSION
        or operation is RolesOperations.role_set
    ):
        raise context.build_forbidden_error(f"call {operation.name} on {targets}")
    if operation in (StartOperations.start, WorkStartOperations.start) and (
        not request.supervisor or context.fleet.hosts.get_host(request.supervisor)
    ):
        raise context.build_forbidden_error(
            f"start an agent on {part.host}, except with itself as --supervisor"
        )
    if getattr(request, "args", ()):
        raise context.build_forbidden_error(f"pass arguments to a CLI on {part.host}")
