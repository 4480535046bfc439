"""Adds executors on a host to the team of a supervisor of this machine."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from attrs import evolve, fields_dict, frozen

from oko.actors.hosts.connection import generate_key
from oko.actors.hosts.table import HostTable
from oko.actors.registers import RoleRegister
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.teams.synchronizer import TeamSynchronizer
from oko.actors.teams.table import TeamTable
from oko.api.host_link import INSPECT_DIRECTORY, DirectoryRequest
from oko.api.launch import LaunchOptions, LaunchResponse
from oko.api.roles import RoleView, SessionIdRequest, SetRoleRequest
from oko.api.start import StartSessionRequest
from oko.api.work_start import FailedStart, StartWorkRequest, StartWorkResponse
from oko.core.delivery.records import NEW_DEFECT
from oko.core.errors import Refusal
from oko.core.hosts.teams import PeerCall
from oko.core.roles import list_executors, parse_role_request, require_supervisor
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.handlers.initial_message import InitialMessageSender, build_send_request
from oko.service.handlers.roles import RolesHandlers
from oko.service.handlers.send import SendHandlers
from oko.service.hosts.splitting import RequestPart, convert_directory
from oko.service.resolver import SessionResolver

type PartForwarder = Callable[[RequestPart], Awaitable[Any]]

_MESSAGE_FIELDS = ("text", "text_of", "defect", "assign", "as_standing", "intervention")


@frozen
class ExecutorStarter:
    _home: Home
    _fleet: FleetState
    _resolver: SessionResolver
    _role_register: Ref[RoleRegister]
    _hosts: HostTable
    _teams: TeamTable
    _roles_handlers: RolesHandlers
    _send_handlers: SendHandlers
    _initial_message: InitialMessageSender

    async def add_executors(self, context: RequestContext, part: RequestPart, forward: PartForwarder) -> Any:
        """`part.request` starts agents or sets a role, and its `supervisor` is on this machine."""
        request = part.request
        supervisor = await self._resolver.resolve_session_or_raw_id(request.supervisor)
        roles = await self._role_register.ask(RoleRegister.load_roles)
        require_supervisor(roles, supervisor)
        if not context.caller.is_operator:
            hosts = map(self._fleet.hosts.get_host, list_executors(roles, supervisor))
            if supervisor != context.caller.session or part.host not in hosts:
                raise context.build_forbidden_error(
                    f"start an agent on {part.host}, except as its own executor while it has another there"
                )

        async def forward_request(
            request: Any,
            count: int = 1,
            has_local_items: bool = False,
            recorded_by: str = context.caller.name,
        ) -> Any:
            assert part.host is not None
            actor, key = self._teams.get_actor(part.host), generate_key()
            try:
                peer_key = await actor.ask(TeamSynchronizer.open_grant, key, supervisor, recorded_by, count)
                peer = PeerCall(supervisor=peer_key, is_caller=not context.caller.is_operator)
                request = evolve(request, supervisor=f"{peer_key}@{part.host}")
                return await forward(
                    evolve(part, request=request, peer=peer, key=key, has_local_items=has_local_items)
                )
            finally:
                with suppress(Refusal):  # the next round records them
                    await actor.ask(TeamSynchronizer.close_grant, key)

        if isinstance(request, SetRoleRequest):
            parse_role_request(part.addresses[0], request.role, request.supervisor)
            recorder = await self._roles_handlers.resolve_recorder(context, request.by or context.caller.name)
            view: RoleView = await forward_request(evolve(request, by=None), recorded_by=recorder)
            self._require_recorded(view.session)
            return await self._roles_handlers.show_role(context, SessionIdRequest(view.session))
        if isinstance(request, StartWorkRequest):
            assert part.host is not None
            return await self._start_work(context, part.host, request, forward_request)
        assert isinstance(request, StartSessionRequest)
        checked_ruling = await self.validate_message(request, request.name or "the new agent")
        response = await forward_request(self.remove_message(request))
        return await self.send_message(context, response, request, checked_ruling)

    async def _start_work(
        self,
        context: RequestContext,
        host: str,
        request: StartWorkRequest,
        forward_request: Callable[[Any, int, bool], Awaitable[StartWorkResponse]],
    ) -> StartWorkResponse:
        """A task that gets a worktree goes with the request, and the host then copies its item."""
        count = len(request.harnesses) or 1
        options = (
            evolve(request, defect=request.defect or NEW_DEFECT) if request.text is not None else request
        )
        checked_ruling = await self.validate_message(options, request.name or "the new agent")
        if request.text is not None and not request.here and await self._is_in_repository(host, request.cwd):
            return await forward_request(request, count, True)
        response = await forward_request(self.remove_message(request), count, False)
        agents, failures = [], list(response.failed)
        for agent in response.agents:
            try:
                started_agent = await self.send_message(context, agent, options, checked_ruling)
                causes = [
                    f"it runs, but its text is {row.delivery}: {row.cause}" for row in started_agent.failed
                ]
            except Refusal as refusal:
                started_agent, causes = agent, [str(refusal)]
            agents.append(evolve(started_agent, work=next((row.defect for row in started_agent.sent), None)))
            failures += (FailedStart(agent.harness, agent.name, cause) for cause in causes)
        return StartWorkResponse(agents, failures)

    async def _is_in_repository(self, host: str, directory: str) -> bool:
        request = DirectoryRequest(convert_directory(directory, self._home.user_home))
        connection = await self._hosts.get_connection(host)
        return (await connection.link.call(INSPECT_DIRECTORY, request)).is_in_repository

    async def validate_message(self, request: LaunchOptions, key: str) -> int | None:
        return await self._initial_message.validate_message(request, key, is_executor=True)

    def remove_message[R: LaunchOptions](self, request: R) -> R:
        """The agent must accept input before the message follows."""
        defaults: dict[str, Any] = {
            name: fields_dict(LaunchOptions)[name].default for name in _MESSAGE_FIELDS
        }
        has_message = request.text is not None or request.text_of is not None
        return evolve(request, **defaults, wait=request.wait or has_message)

    async def send_message[R: LaunchResponse](
        self, context: RequestContext, response: R, request: LaunchOptions, checked_ruling: int | None
    ) -> R:
        """Sends the message of `request` to the agent that `response` describes."""
        key = response.session or response.id
        if not (send_request := build_send_request(request, key)):
            return response
        try:
            self._require_recorded(key)
            report = await self._send_handlers.execute_send(context, send_request, checked_ruling)
        except Refusal as refusal:
            raise Refusal(f"{response.name} is running, but no text was typed: {refusal}") from refusal
        delivery = next((row.delivery for row in report.sent or report.failed), None)
        return evolve(
            response,
            delivery=delivery,
            sent=tuple(report.sent),
            failed=tuple(report.failed),
            interrupted=False,
        )

    def _require_recorded(self, key: str) -> None:
        if key not in self._fleet.roles:
            raise Refusal(
                f"the role of {self._fleet.get_label(key)} is not recorded here yet; "
                "Oko records it once its host confirms it"
            )
