"""`sessions.wait` on the agents of several machines."""

from collections.abc import Awaitable, Callable, Sequence

import trio
from attrs import evolve

from oko.api.session_wait import Until, WaitResponse
from oko.core.errors import Refusal
from oko.service.hosts.splitting import RequestPart, merge_responses


async def wait_for_parts(
    parts: Sequence[RequestPart], execute_part: Callable[[RequestPart], Awaitable[WaitResponse]]
) -> WaitResponse:
    """Until every machine's agents are idle, or one machine has a sign. Any refusal is the request's."""
    responses: dict[str | None, WaitResponse] = {}
    refusals: list[Refusal] = []
    is_for_attention = parts[0].request.until is Until.ATTENTION

    async def wait_for_part(part: RequestPart) -> None:
        try:
            responses[part.host] = await execute_part(part)
        except Refusal as refusal:
            refusals.append(refusal)
        if refusals or (is_for_attention and responses[part.host].met):
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for part in parts:
            nursery.start_soon(wait_for_part, part)
    has_sign = is_for_attention and any(response.met for response in responses.values())
    if refusals and not has_sign:
        raise refusals[0]
    response = merge_responses([responses[part.host] for part in parts if part.host in responses])
    if has_sign:
        return evolve(response, met=True, timeout=None)
    return evolve(response, met=all(other.met for other in responses.values()))
