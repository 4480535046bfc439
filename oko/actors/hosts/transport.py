"""Runs `ssh` for a link, and makes the handshake."""

import subprocess
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from oko import __version__
from oko.actors.hosts.link import Link, UnknownMethod
from oko.api.host_link import HostLinkOperations
from oko.core.errors import Refusal
from oko.core.hosts.protocol import LINK_PROTOCOL, Handshake
from oko.core.text import escape_control_characters, truncate_to_line
from oko.io.hosts import diagnosis
from oko.io.hosts.ssh import SshTarget, build_background_environment
from oko.io.ledger.machine import load_machine_id
from oko.io.system import ssh_agent
from oko.io.system.home import Home
from oko.io.system.timeouts import Timeouts

_EXIT_TIMEOUT_SECONDS = 2.0
_MAX_STDERR_BYTES = 4096
_STDERR_INTERVAL_SECONDS = 0.01  # limits the rate at which a host's stderr is read


class LoginRequired(Refusal):
    """The login needs a prompt."""


async def use_link[T](home: Home, target: SshTarget, job: Callable[[Link, Handshake], Awaitable[T]]) -> T:
    """Runs `job` on a new link. Raises Refusal, with the cause, if the link closes before it returns."""
    own_machine = await trio.to_thread.run_sync(load_machine_id, home)
    try:
        process = await trio.lowlevel.open_process(
            target.build_oko_command(["hosts", "relay"], has_tty=False, can_prompt=False),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=target.get_directory(),
            env=build_background_environment(ssh_agent.find_latest_socket(home)),
            start_new_session=True,  # with no controlling terminal, it cannot prompt
        )
    except OSError as error:
        raise Refusal(f"ssh cannot be run: {error}") from error
    assert process.stdio and process.stderr
    link, stderr, results = Link(target.name, process.stdio), bytearray(), list[T]()

    async def run_job() -> None:
        try:
            results.append(await job(link, await _make_handshake(link, target, own_machine)))
        except Refusal as refusal:
            link.close(str(refusal))
        link.close("the link was closed")

    try:
        async with trio.open_nursery() as stderr_nursery:
            stderr_nursery.start_soon(_collect_stderr, process.stderr, stderr)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(run_job)
                await link.run()
                nursery.cancel_scope.cancel()
            with trio.move_on_after(_EXIT_TIMEOUT_SECONDS * link.has_reached_eof):
                await process.wait()
            # The master connection, or its proxy command, may hold stderr open.
            stderr_nursery.cancel_scope.relative_deadline = _EXIT_TIMEOUT_SECONDS / 4 * link.has_reached_eof
        status = process.poll()
    finally:
        with trio.CancelScope(shield=True):
            process.kill()  # the master connection is another process
            await process.wait()
            await process.stdio.aclose()
            await process.stderr.aclose()
    if results:
        return results[0]
    if not link.has_reached_eof:
        raise Refusal(link.close_cause)
    output = stderr.decode(errors="replace")
    error_type = LoginRequired if diagnosis.needs_login(status, output) else Refusal
    raise error_type(diagnosis.describe_exit(target, status, output))


async def close_master(target: SshTarget) -> None:
    with trio.move_on_after(Timeouts.host_reply), suppress(OSError, Refusal):
        await trio.run_process(
            target.build_logout_command(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=target.get_directory(),
            env=build_background_environment(None),
            check=False,
        )


async def _make_handshake(link: Link, target: SshTarget, own_machine: str) -> Handshake:
    request = Handshake(protocol=LINK_PROTOCOL, version=__version__, machine=own_machine)
    with trio.move_on_after(Timeouts.host_connect) as timeout_scope:
        try:
            reply = await link.call(HostLinkOperations.open_link, request)
        except UnknownMethod as error:
            raise Refusal(
                f"its running service is older than its Oko; run `{target.program} down` there, which "
                "leaves its agents running"
            ) from error
    if timeout_scope.cancelled_caught:
        raise Refusal(f"it did not answer within {Timeouts.host_connect:g} s")
    version = escape_control_characters(truncate_to_line(reply.version, 40))
    if reply.protocol != LINK_PROTOCOL:
        is_older = reply.protocol < LINK_PROTOCOL
        raise Refusal(
            f"its Oko {version} has link protocol {reply.protocol}, and this one has {LINK_PROTOCOL}. "
            + (diagnosis.format_upgrade_commands(target) if is_older else "Upgrade Oko on this machine")
        )
    if reply.machine == own_machine:
        raise Refusal(
            "it is this machine's own Oko. If it is a cloned image, delete ~/.oko/machine.json and "
            "~/.oko/created/machine.json there"
        )
    return Handshake(protocol=reply.protocol, version=version, machine=reply.machine[:64])


async def _collect_stderr(stream: trio.abc.ReceiveStream, tail: bytearray) -> None:
    async for data in stream:
        tail += data
        del tail[:-_MAX_STDERR_BYTES]
        await trio.sleep(_STDERR_INTERVAL_SECONDS)
