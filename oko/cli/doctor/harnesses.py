"""Which agent CLIs are installed, and where their transcripts are."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from oko.cli.doctor import NOTE, OK, PROBLEM, CheckContext, CheckResult
from oko.core.entries import PartialReadError, ReadError
from oko.core.errors import Refusal
from oko.core.text import truncate_to_line
from oko.harness.program import get_driver
from oko.io.storage.config import load_config
from oko.io.storage.harness_config import ResolvedHarness
from oko.io.system.environment import strip_oko_variables
from oko.io.transcripts.finder import walk_transcripts
from oko.io.transcripts.roots import list_known_roots

_VERSION_TIMEOUT_SECONDS = 45.0


def run_checks(context: CheckContext) -> Iterator[CheckResult]:
    config = load_config(context.home)
    harnesses = [
        harness for name, harness in config.resolve_harnesses(context.home).items() if name != "demo"
    ]
    with ThreadPoolExecutor() as executor:
        yield from executor.map(_check_program, harnesses)
    try:
        config.validate_default_harness(context.home)
    except Refusal as refusal:
        yield CheckResult("config", PROBLEM, str(refusal), "correct it, or remove it")

    for root in list_known_roots(context.home, config, os.environ):
        read_errors: list[ReadError] = []
        if transcript_count := sum(1 for _ in walk_transcripts(root.path, [root], read_errors)):
            yield CheckResult(root.harness, OK, f"transcripts in {root.path}: {transcript_count:,}")
        for error in read_errors:
            if isinstance(error, PartialReadError):
                yield CheckResult(root.harness, NOTE, f"{error.source}: {error.cause}")
            else:
                detail = f"{error.source} cannot be listed: {error.cause}"
                yield CheckResult(root.harness, PROBLEM, detail, "make that path readable")


def _check_program(harness: ResolvedHarness) -> CheckResult:
    name, driver, env = (
        harness.name,
        get_driver(harness.base),
        strip_oko_variables(os.environ) | dict(harness.env),
    )
    command, hint = harness.command or driver.command, driver.install_hint
    if not (path := shutil.which(command[0], path=env.get("PATH"))):
        return CheckResult(name, NOTE, f"{command[0]} is not on PATH", hint)
    if harness.is_plain_program:  # it may ignore `--version`, and start
        senders = "any permitted sender" if harness.accepts_messages else "the operator only"
        return CheckResult(name, OK, f"a plain program at {path}; it takes text from {senders}")
    if harness.base == "demo":
        return CheckResult(name, OK, f"the demo agent, through {path}")
    try:
        process = subprocess.run(
            [path, *command[1:], "--version"],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_VERSION_TIMEOUT_SECONDS,
            encoding="utf-8",
            errors="replace",
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return CheckResult(name, PROBLEM, f"{path} does not run: {error}", hint)
    output = truncate_to_line(process.stdout or process.stderr)
    if process.returncode:
        return CheckResult(name, PROBLEM, f"{path} --version fails: {output}", hint)
    tested_version = driver.tested_version
    if tested_version in re.findall(r"\d+(?:\.\d+)+(?:-[\w.]+)?", process.stdout or process.stderr):
        return CheckResult(name, OK, f"{output} at {path}; this version is tested")
    detail = f"{output} at {path}; this version is untested"
    detail += f", and the tested one is {tested_version}" if tested_version else ""
    return CheckResult(name, NOTE, detail, "`oko doctor --probe` checks that Oko can drive it")
