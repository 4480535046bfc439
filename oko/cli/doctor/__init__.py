"""The checks of `oko doctor`. A module here that defines `check(context)` is discovered automatically.

A check yields `CheckResult`s. A `Refusal` that it raises is reported as a problem; the others still run.
No check calls a model, and only `--probe` starts an agent.
"""

import pkgutil
from collections.abc import Callable, Iterator
from enum import StrEnum
from importlib import import_module
from typing import Any

from attrs import frozen

from oko.core.errors import Refusal
from oko.io.rpc.versions import get_mismatched_version
from oko.io.system.home import Home


class CheckStatus(StrEnum):
    OK = "ok"
    NOTE = "note"  # something optional is absent
    PROBLEM = "problem"


OK, NOTE, PROBLEM = CheckStatus.OK, CheckStatus.NOTE, CheckStatus.PROBLEM


@frozen
class CheckResult:
    check: str
    status: CheckStatus
    detail: str
    action: str | None = None


@frozen
class CheckContext:
    home: Home
    call: Callable[..., Any]  # an API method, by its name and parameters
    should_probe: bool = False


def try_run_check(check: str, run_check: Callable[[], str]) -> CheckResult:
    """`run_check` returns the detail text, or raises a `Refusal` whose message includes the remedy."""
    try:
        return CheckResult(check, OK, run_check())
    except Refusal as refusal:
        return CheckResult(check, PROBLEM, str(refusal))


def catch_refusal(check: str, results: Iterator[CheckResult]) -> Iterator[CheckResult]:
    """Yields `results`, and then a problem if they end in a `Refusal`."""
    try:
        yield from results
    except Refusal as refusal:
        yield CheckResult(check, PROBLEM, str(refusal))


def collect_results(context: CheckContext) -> list[CheckResult]:
    results: list[CheckResult] = []
    for result in _run_all_checks(context):
        # One corrupt file fails several checks, but is reported once.
        if result.status is not PROBLEM or all(
            result.detail != earlier_result.detail for earlier_result in results
        ):
            results.append(result)
    return results


def _run_all_checks(context: CheckContext) -> Iterator[CheckResult]:
    # The other checks open the stores and so migrate them, after which an older service could not send.
    checks_service_only = get_mismatched_version(context.home.socket_path) is not None
    for module in pkgutil.iter_modules(__path__):
        if checks_service_only and module.name != "service":
            yield CheckResult(module.name, NOTE, "not checked while the service runs another version")
            continue
        try:
            yield from import_module(f"{__name__}.{module.name}").run_checks(context)
        except Refusal as refusal:
            yield CheckResult(module.name, PROBLEM, str(refusal))
