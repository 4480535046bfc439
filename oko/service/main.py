"""The service: serves the socket and the port until a stop is requested."""

import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import NoReturn

import trio

from oko.api import OPERATIONS
from oko.core.errors import Refusal
from oko.harness import load_harnesses
from oko.io.ledger.service_ledger import record_service_ledger
from oko.io.rpc.static_assets import load_assets
from oko.io.system import daemon, ssh_agent, timeouts
from oko.io.system.files import remove_temporary_files
from oko.io.system.home import Home
from oko.io.system.service_lock import ServiceAlreadyRunningError, ServiceLock
from oko.io.system.service_log import start_log
from oko.service.lifecycle import Lifecycle
from oko.service.sign_in.endpoints import Endpoint
from oko.service.sign_in.ports import WebPorts
from oko.service.transport import http, unix_socket
from oko.service.transport.acceptor import ConnectionAcceptor
from oko.service.wiring import Wiring

_BACKGROUND_DELAY_SECONDS = 0.4
_SHUTDOWN_DELAY_SECONDS = 0.05  # lets the response to `service.stop` be sent
_MAINTENANCE_INTERVAL_SECONDS = 1.0

log = logging.getLogger(__name__)


def run_service(home: Home, requested_port: int | None, on_ready: Callable[[], None]) -> NoReturn:
    """Raises Refusal if startup fails. Otherwise it exits the process, which releases the keeper."""
    timeouts.load_overrides()  # an invalid value fails the start, not a later send
    try:
        service_lock = ServiceLock(home)
    except OSError as error:
        raise Refusal(f"the service cannot start in {home.directory}: {error}") from error
    start_log(home)
    daemon.drop_agent_markers(home)
    remove_temporary_files(home.directory, min_age_seconds=60.0)
    record_service_ledger(home)
    daemon.raise_descriptor_limit()
    gc.freeze()  # modules are never collected
    gc.set_threshold(20_000)  # a fan-out makes many short-lived objects, with few cycles among them
    trio.run(_serve_requests, home, service_lock, WebPorts(home, requested_port), on_ready)
    logging.shutdown()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(0)  # closing a corrupt database would write to it


async def _serve_requests(
    home: Home, service_lock: ServiceLock, ports: WebPorts, on_ready: Callable[[], None]
) -> None:
    async with Wiring.open(home) as wiring:
        try:
            listener = service_lock.listen()
        except OSError as error:
            raise Refusal(f"the service cannot listen at {home.socket_path}: {error}") from error
        wiring.lifecycle.ports = ports
        async with trio.open_nursery() as nursery:
            serve_socket = wiring.build_socket_handler().serve_connection
            socket_acceptor = ConnectionAcceptor(nursery, serve_socket, unix_socket.encode_refusal)
            listen_scope = socket_acceptor.start_listening(listener)
            nursery.start_soon(_maintain_files, wiring, service_lock, socket_acceptor, listen_scope)
            serve_endpoint = partial(_serve_endpoint, nursery, wiring.build_http_handler(ports))
            ports.start_serving(serve_endpoint, wiring.terminal_table.hold_port)
            await nursery.start(_stop_on_signal, wiring.lifecycle)
            log.info("serving as process %d", os.getpid())
            on_ready()
            nursery.start_soon(_start_background_actors, wiring)
            await wiring.lifecycle.stop_event.wait()
            service_lock.remove_socket()
            await trio.sleep(_SHUTDOWN_DELAY_SECONDS)
            nursery.cancel_scope.cancel()
    log.info("stopped")


def _serve_endpoint(
    nursery: trio.Nursery, handler: http.HttpHandler, endpoint: Endpoint, listener: socket.socket
) -> trio.CancelScope:
    """Each endpoint has its own limit of connections, so that the proxy's cannot lock out a local page."""
    acceptor = ConnectionAcceptor(nursery, partial(handler.serve_connection, endpoint), http.encode_refusal)
    return acceptor.start_listening(listener)


async def _maintain_files(
    wiring: Wiring, service_lock: ServiceLock, acceptor: ConnectionAcceptor, listen_scope: trio.CancelScope
) -> None:
    """A service whose files were deleted must not keep running while no command can reach it."""
    while True:
        await trio.sleep(_MAINTENANCE_INTERVAL_SECONDS)
        has_agents = os.path.isdir(wiring.home.user_home) and wiring.fleet.list_running_terminals()
        if wiring.lifecycle.stop_event.is_set() or not (service_lock.has_directory or has_agents):
            break
        daemon.trim_log(wiring.home.get_path("logs", "service.err"))
        wiring.lifecycle.require_ports().apply_config()
        await ssh_agent.repair_link(wiring.home, has_agents=bool(has_agents))
        try:
            if listener := service_lock.recreate_if_missing():
                log.warning("%s was removed or replaced, and is recreated", wiring.home.socket_path)
                listen_scope.cancel()
                listen_scope = acceptor.start_listening(listener)
        except ServiceAlreadyRunningError:
            break
        except (OSError, Refusal) as error:
            log.warning("the service's lock or socket cannot be recreated: %s", error)
    wiring.lifecycle.stop_event.set()


async def _start_background_actors(wiring: Wiring) -> None:
    """The delay gives priority to the first requests after a restart."""
    await trio.sleep(_BACKGROUND_DELAY_SECONDS)
    while True:
        try:
            await _load_remaining_code(wiring)
            wiring.start_background_actors()
            return
        except OSError, ImportError:  # no descriptor is free, or an upgrade is in progress
            log.exception("a part of the service cannot be loaded")
            await trio.sleep(_MAINTENANCE_INTERVAL_SECONDS)


async def _load_remaining_code(wiring: Wiring) -> None:
    """Imports eagerly, since after an upgrade the files would belong to another version."""
    for group in sorted({operation.group for operation in OPERATIONS.values()}):
        wiring.get_handlers(group)
        await trio.lowlevel.checkpoint()
    import_module("oko.service.transport.websocket")
    import_module("oko.core.usage_limits")
    for harness in load_harnesses().values():
        _ = harness.driver, harness.hooks, harness.transcripts.decoder
    load_assets()


async def _stop_on_signal(lifecycle: Lifecycle, task_status: trio.TaskStatus[None]) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signal_receiver:
        task_status.started()
        async for _ in signal_receiver:
            if not lifecycle.is_safe_to_stop():
                log.warning("the stop is deferred until a keeper holds the agents' terminals")
                await lifecycle.wait_until_safe_to_stop()
            lifecycle.stop_event.set()


def main() -> None:
    daemon.detach_process()
    try:
        run_service(Home(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None, daemon.report_startup)
    except ServiceAlreadyRunningError:
        daemon.report_startup()  # the parent process waits for the running service's socket
    except Refusal as refusal:
        daemon.report_startup(refusal)


if __name__ == "__main__":
    main()
