"""Checks that the service is running and healthy."""

import os
from collections.abc import Iterator

from oko import __version__
from oko.cli.doctor import NOTE, OK, PROBLEM, CheckContext, CheckResult
from oko.io.system.files import is_locked
from oko.io.system.service_units import build_unit, get_lingering_command, is_lingering


def run_checks(context: CheckContext) -> Iterator[CheckResult]:
    unit = build_unit(context.home, {})
    if unit.needs_lingering and os.path.exists(unit.path) and is_lingering() is False:
        detail = "lingering is off, so systemd kills the installed service and its agents at logout"
        yield CheckResult("service", PROBLEM, detail, get_lingering_command())
    if not is_locked(context.home.get_path("service.lock")):
        yield CheckResult("service", NOTE, "it is not running", "oko up, or start an agent")
        return
    status = context.call("service.status")
    detail = f"pid {status['service']['pid']}, Oko {status['version']}, terminals: {status['terminals']}"
    if status["version"] == __version__:
        yield CheckResult("service", OK, detail)
    else:
        yield CheckResult("service", PROBLEM, f"{detail}; {__version__} is installed", "oko down && oko up")
    for actor in status["actors"]:
        if actor["restarts"]:
            detail = f"{actor['name']} restarted {actor['restarts']} times, last after {actor['lastCrash']}"
            yield CheckResult("service", NOTE, detail, f"see {context.home.get_path('logs', 'service.log')}")
