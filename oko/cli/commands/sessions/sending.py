"""`oko sessions send`, and the commands that follow up on what was sent."""

import sys
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.agent_names import call_with_names
from oko.cli.command_registry import renders, runs
from oko.cli.dispatch import call_operation
from oko.cli.output import format_table, print_json, print_lines
from oko.cli.parser import Args
from oko.core.errors import Refusal, UsageError
from oko.core.limits import MAX_TEXT_BYTES
from oko.core.text import truncate_to_line
from oko.core.user_input import decode_text


@runs("sessions send")
def send_message(args: Args) -> None:
    report = call_operation(args, text=read_message_text(args))
    if args.json or not sys.stdout.isatty():
        print_json(report)
    else:
        print_lines(format_send_report(report))
    require_no_failures(report)


def read_message_text(args: Args) -> Any:
    if args.text != "-":
        return args.text
    data = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise UsageError(
            f"the text is over the limit of {MAX_TEXT_BYTES:,} bytes; put it in a file and send that "
            "file's path"
        )
    try:
        return decode_text(data)
    except UnicodeError as error:
        raise UsageError(f"the text on stdin is not UTF-8: {error}; save it as UTF-8") from error


def format_send_report(report: Any) -> Iterator[str]:
    details = [(result, result["note"] or " ") for result in report["sent"]]
    details += [(result, truncate_to_line(result["cause"], 70)) for result in report["failed"]]
    rows = (
        (_get_target_name(result), result["delivery"], result["message"], text) for result, text in details
    )
    yield from format_table(("target", "delivery", "message", ""), rows, "")
    if report.get("defect"):
        yield f"on work item {report['defect']}"


def require_no_failures(report: Any) -> None:
    if failed_messages := report["failed"]:
        completed_targets = ", ".join(map(_format_target, report["sent"])) or "none"
        reasons = "; ".join(
            f"{_format_target(result)}: {result['cause']} [{result['delivery']}]"
            for result in failed_messages
        )
        retry_hints = "".join(
            f"\nTo retry {_get_target_name(result)} alone: {result['retry']}"
            for result in failed_messages
            if result["retry"]
        )
        raise Refusal(f"completed {completed_targets}; failed: {reasons}{retry_hints}")


def format_undelivered_messages(reply: Any) -> Iterator[str]:
    for delivery in reply.get("undelivered", ()):
        yield (
            f"{delivery['message']} (“{delivery['excerpt']}”) was queued, "
            f"and is {delivery['delivery']}: {delivery['cause']}"
        )
        if delivery["retry"]:
            yield f"  to send it again: {delivery['retry']}"


def _get_target_name(row: Any) -> str:
    return str(row["name"] or row["target"])


def _format_target(row: Any) -> str:
    return f"{row['target']} ({row['name']})" if row["name"] else str(row["target"])


@renders("sessions deliveries", call=call_with_names)
def format_deliveries(reply: Any) -> Iterator[str]:
    return format_delivery_table(reply["deliveries"])


def excerpt_sender_text(record: Any, width: int) -> str:
    """Returns the start of the sender's text, without the opening."""
    return truncate_to_line(record["text"].removeprefix(record["opening"]), width)


def format_delivery_table(records: Any) -> Iterator[str]:
    columns = ("at", "target", "sender", "delivery")
    rows = (
        (
            *(record[key] for key in ("id", *columns)),
            excerpt_sender_text(record, 40),
            truncate_to_line(record["cause"] or "", 60),
        )
        for record in records
    )
    return format_table(("message", *columns, "text", "cause"), rows, "no messages")


@renders("sessions delivery")
def format_delivery(reply: Any) -> Iterator[str]:
    record = reply["record"]
    role = f" ({reply['senderRole']})" if reply["senderRole"] else ""
    yield f"{record['id']} from {reply['senderName']}{role} to {reply['targetName']}, at {record['at']}"
    yield ": ".join(filter(None, (record["delivery"], record["cause"])))
    yield ""
    yield from record["text"].removeprefix(record["opening"]).split("\n")


@renders("sessions cancel")
def format_cancelled_delivery(record: Any) -> Iterator[str]:
    yield f"{record['id']} is cancelled, and will not be sent"
