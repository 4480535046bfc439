"""Check the installation, and suggest a fix for each problem."""

from functools import partial
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import declare_local_command
from oko.cli.dispatch import call_method
from oko.cli.output import print_reply
from oko.cli.parser import Args, build_flag
from oko.core.errors import Refusal
from oko.io.system.home import Home
lazy from oko.cli.doctor import CheckContext, collect_results
lazy from oko.io.storage.codec import unstructure


@declare_local_command(
    "doctor",
    build_flag(
        "--probe",
        "start each installed CLI here, check that it gets ready and that its channel connects, and end it",
    ),
    example="oko doctor --probe",
)
def run_doctor(args: Args) -> None:
    """Check the agent CLIs, Oko's files and its settings. It fails if it finds a problem."""
    context = CheckContext(Home.from_environment(), partial(call_method, args), args.probe)
    check_results = unstructure(collect_results(context))
    problem_count = sum(result["status"] == "problem" for result in check_results)
    print_reply(args, {"checks": check_results, "problems": problem_count}, _format_report)
    if problem_count:
        raise Refusal(f"oko doctor found {problem_count} problem{'s' * (problem_count > 1)}")


def _format_report(report: Any) -> Iterator[str]:
    width = max(len(result["check"]) for result in report["checks"])
    for result in sorted(
        report["checks"], key=lambda result: (result["status"] == "problem", result["check"])
    ):
        yield f"{result['status']:7}  {result['check']:{width}}  {result['detail']}"
        if result["action"]:
            yield f"{'':{width + 9}}  → {result['action']}"
