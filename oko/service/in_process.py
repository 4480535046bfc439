"""One request, served by actors in the command's own process."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import trio
from attrs import evolve, fields_dict

from oko.actors.registers import LaunchRegister
from oko.actors.terminals.callers import identify_caller
from oko.actors.transcripts import Indexer
from oko.actors.transcripts.state import progress_callback
from oko.api import OPERATIONS
from oko.api.operation import AnyOperation, Requires
from oko.core.errors import Refusal
from oko.core.terminals import AgentState, TerminalStatus
from oko.core.transcripts.search import IndexProgress
from oko.io.hosts.summaries import read_host_names
from oko.io.keeper.connection import is_keeper_running
from oko.io.storage.codec import encode, to_camel_case
from oko.io.system import ssh_agent
from oko.io.system.agent_process import is_alive
from oko.io.system.environment import read_effective_environment
from oko.io.system.home import Home
from oko.service.wiring import Wiring
lazy from oko.actors.ledger.open_task_cache import OnDemandTaskLoader, OpenTaskLoader
lazy from oko.io.rpc.connection import start_service
lazy from oko.service.handlers.attention import AttentionHandlers, OnDemandAttentionHandlers
lazy from oko.service.handlers.fleet import FleetHandlers
lazy from oko.service.lifecycle import Lifecycle


class InProcessWiring(Wiring):
    """Watches nothing and opens no terminal, so state is refreshed on demand."""

    runs_background_tasks = False

    async def load_terminals(self) -> None:
        has_keeper = is_keeper_running(self.home)
        for launch in await self.launch_register.ask(LaunchRegister.load_recent_launches) or ():
            if launch.ending is None and has_keeper and is_alive(launch.pid):
                self.fleet.publish_terminal(TerminalStatus(launch, None))
            else:
                ended_launch = evolve(launch, ended_at=launch.ended_at or time.time())
                self.fleet.publish_terminal(TerminalStatus(ended_launch, AgentState.ENDED))

    async def send_work_reports(self) -> None:
        """A starting service sends the stored reports."""
        if is_keeper_running(self.home):
            (await trio.to_thread.run_sync(start_service, self.home)).close()

    @cached_property
    def lifecycle(self) -> Lifecycle:
        return Lifecycle(self.fleet, self.terminal_table, service_pid=None)

    @cached_property
    def open_tasks(self) -> OpenTaskLoader:
        return OnDemandTaskLoader(self.open_task_cache)

    @cached_property
    def attention_handlers(self) -> AttentionHandlers:
        return OnDemandAttentionHandlers(
            self.home, self.fleet, self.resolver, self.policy, self.sign_recorder, self.open_tasks
        )

    @cached_property
    def fleet_handlers(self) -> FleetHandlers:
        return FleetHandlers(self.home, None, self.ledger, self.ledger_resolver)


def needs_service(home: Home, name: str, params: Mapping[str, Any]) -> bool:
    requirement = OPERATIONS[name].requires
    if _may_reach_hosts(OPERATIONS[name], params) and read_host_names(home):
        return True
    return requirement is Requires.SERVICE or (requirement is Requires.TERMINALS and is_keeper_running(home))


def _may_reach_hosts(operation: AnyOperation, params: Mapping[str, Any]) -> bool:
    """Only the service has links. It also keeps the record of a message to a host current."""
    if operation.group in ("deliveries", "hosts") or "executorsOf" in params:
        return True
    if any("@" in str(params.get(key)) for key in ("owner", "session")):  # it may name an executor there
        return True
    if operation.route is None or params.get("local"):
        return False
    keys = list(map(to_camel_case, operation.route.target_fields))
    if targets := [params[key] for key in keys if key in params]:
        return "@" in str(targets)
    return not keys or "local" in fields_dict(operation.request_type)


def report_index_progress(callback: Callable[[IndexProgress], None]) -> None:
    """Applies to the later calls in this context."""
    progress_callback.set(callback)


def call_in_process(home: Home, name: str, params: dict[str, Any]) -> Any:
    async def serve_request() -> Any:
        async with InProcessWiring.open(home) as wiring:
            caller = await identify_caller(os.getpid(), wiring.fleet, wiring.transcripts.catalog, home)
            if caller.is_operator:
                await ssh_agent.retarget_link(home, os.environ.get(ssh_agent.SSH_SOCKET_VARIABLE))
            try:
                response = await wiring.router.route_request(
                    OPERATIONS[name], json.loads(json.dumps(params)), caller
                )
            finally:
                with suppress(Refusal):  # the next command retries
                    await wiring.transcripts.indexer.ask(Indexer.erase_removed_text)
            return json.loads(encode(response))

    logging.getLogger("oko").addHandler(logging.NullHandler())  # errors reach the caller as refusals
    with _use_environment(read_effective_environment(home)):
        return trio.run(serve_request)


@contextmanager
def _use_environment(env: Mapping[str, str]) -> Iterator[None]:
    """Adds the variables that this process lacks, for the block only, so that no later child gets them."""
    added_variables = {name: value for name, value in env.items() if name not in os.environ}
    os.environ.update(added_variables)
    try:
        yield
    finally:
        for name in added_variables:
            os.environ.pop(name, None)
