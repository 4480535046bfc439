"""Test the push URLs."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import runs
from oko.cli.dispatch import call_operation
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.core.errors import Refusal


@runs("notify test")
def send_test_push(args: Args) -> None:
    reply = call_operation(args)
    print_reply(args, reply, _format_results)
    if failure_count := sum(bool(result["cause"]) for result in reply["results"]):
        raise Refusal(f"the test push failed for {failure_count} of {len(reply['results'])} URLs")


def _format_results(reply: Any) -> Iterator[str]:
    for result in reply["results"]:
        yield f"failed  {result['url']}: {result['cause']}" if result["cause"] else f"sent    {result['url']}"
