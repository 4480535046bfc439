"""Checks the push settings, and reports the URLs that failed in the service. It sends nothing."""

from collections.abc import Iterator

from oko.cli.doctor import OK, PROBLEM, CheckContext, CheckResult
from oko.core.text import format_count
from oko.io.push.sender import PushSender
from oko.io.storage.codec import unstructure
from oko.io.system.files import is_locked


def run_checks(context: CheckContext) -> Iterator[CheckResult]:
    if (status := unstructure(PushSender(context.home).get_status())) is None:
        return
    if is_locked(context.home.get_path("service.lock")):
        status = context.call("service.status").get("push") or status
    for problem in status["problems"]:
        yield CheckResult("push", PROBLEM, problem)
    for failure in status["failures"]:
        detail = f"the last push to {failure['url']} failed: {failure['cause']}"
        yield CheckResult("push", PROBLEM, detail, "correct the cause, and run oko notify test")
    if not (status["problems"] or status["failures"]):
        yield CheckResult("push", OK, f"{format_count(status['urls'], 'URL')}; `oko notify test` tries each")
