"""`doctor --probe`: starts each installed CLI as `sessions start` would, sends it nothing, and ends it."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress

from oko.cli.doctor import NOTE, OK, PROBLEM, CheckContext, CheckResult
from oko.core.errors import Refusal
from oko.harness import get_harness
from oko.harness.channel import MAX_SOCKET_PATH_BYTES
from oko.io.storage.config import load_config
from oko.io.storage.harness_config import ResolvedHarness


def run_checks(context: CheckContext) -> Iterator[CheckResult]:
    if not context.should_probe:
        return
    for name, harness in load_config(context.home).resolve_harnesses(context.home).items():
        if name != "demo" and not harness.is_plain_program:
            program = (harness.command or get_harness(harness.base).traits.command)[0]
            if shutil.which(program, path=harness.env.get("PATH")):
                yield _probe_harness(context, name, harness)


def _probe_harness(context: CheckContext, harness: str, config: ResolvedHarness) -> CheckResult:
    name = f"probe-{harness}-{secrets.token_hex(3)}"
    try:
        context.call("sessions.start", harness=harness, name=name, cwd=os.getcwd(), env=dict(os.environ))
    except Refusal as refusal:
        screen = str(refusal)
        with suppress(Refusal):  # the terminal may never have started
            screen = context.call("sessions.screen", id=name)["screen"]
        detail = f"probe: it did not get ready in {os.getcwd()}:\n{screen}"
        return CheckResult(
            harness, PROBLEM, detail, f"run {harness} there yourself, until it shows its prompt"
        )
    else:
        terminals = context.call("sessions.terminals")["terminals"]
        is_connected = any(terminal["name"] == name and terminal["channel"] for terminal in terminals)
        return _describe_channel(harness, config, is_connected)
    finally:
        with suppress(Refusal):
            context.call("sessions.end", id=name)


def _describe_channel(harness: str, config: ResolvedHarness, is_connected: bool) -> CheckResult:
    if is_connected:
        return CheckResult(harness, OK, "probe: it gets ready, and its channel connects")
    if not get_harness(config.base).driver.channel:
        return CheckResult(harness, OK, "probe: it gets ready; it has no channel, so Oko types to it")
    if not config.channel:
        return CheckResult(harness, NOTE, "probe: it gets ready; its channel is off, so Oko types to it")
    return CheckResult(
        harness,
        PROBLEM,
        f"probe: {harness} gets ready, but its channel does not connect, so Oko can only type to it",
        "check for a setting or argument that turns off hooks or extensions, and that the path of "
        f"~/.oko/terminals/ID/channel has at most {MAX_SOCKET_PATH_BYTES} bytes; "
        f"or set harness.{harness}.channel = false",
    )
