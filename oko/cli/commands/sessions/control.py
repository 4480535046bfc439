"""`oko sessions control` and `oko sessions handover`."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.agent_names import call_with_names
from oko.cli.command_registry import renders, runs
from oko.cli.dispatch import call_operation
from oko.cli.output import format_table, print_reply
from oko.cli.parser import Args
from oko.core.errors import Refusal


@renders("sessions control show", call=call_with_names)
def format_control_history(state: Any) -> Iterator[str]:
    yield from format_state(state)
    columns = ("message", "at", "errand", "session", "delivery")
    rows = ((*(record[key] for key in columns), _format_triggers(record)) for record in state["typed"])
    headings = ("message", "at", "kind", "agent", "delivery", "trigger")
    yield from format_table(headings, rows, "It has typed nothing.")


@runs("sessions control run")
def run_control_pass(args: Args) -> None:
    reply = call_operation(args)
    print_reply(args, reply, _format_actions)
    if failed_actions := [action for action in reply["steps"] if action["message"] and action["withheld"]]:
        raise Refusal(
            "; ".join(
                f"{action['name']}: {action['withheld']} [{action['delivery']}]" for action in failed_actions
            )
        )


@renders("sessions handover")
def format_handover(reply: Any) -> Iterator[str]:
    yield reply["text"]


@renders("sessions control on", on=True)
@renders("sessions control off", on=False)
def format_state(state: Any) -> Iterator[str]:
    if not state["on"]:
        yield "The control pass is off: Oko types nothing automatically."
        return
    limits = (
        ", and continues an agent whose usage limit has reset" if state["continueAfterUsageLimit"] else ""
    )
    yield f"The control pass is on since {state['since']}: it types handovers and continuations{limits}."


def _format_triggers(record: Any) -> str:
    return ", ".join(
        f"{trigger['sign']} ({trigger['session']})"
        for trigger in record["causes"]
        if trigger["sign"] != record["errand"]
    )


def _format_actions(reply: Any) -> Iterator[str]:
    for action in reply["steps"]:
        label = f"{action['errand']} for {action['name'] or action['session']}"
        if action["withheld"]:
            yield f"{label}: withheld, as {action['withheld']}"
        elif reply["dryRun"]:
            yield f"{label}: it would type"
            yield from (f"    {line}".rstrip() for line in action["text"].split("\n"))
        else:
            yield f"{label}: {action['delivery']} as {action['message']}"
    if not reply["steps"]:
        yield "There is nothing to type."
