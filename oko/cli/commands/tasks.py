"""Store the operator's messages, with the standing rules and the tasks among them."""

import sys
lazy from collections.abc import Iterator
lazy from typing import Any

lazy from attrs import asdict

from oko.cli.command_registry import renders, runs
from oko.cli.ledger import (
    call_ledger,
    call_ledger_operation,
    call_or_read_ledger,
    describe_scope,
    resolve_directory_flags,
)
from oko.cli.output import format_read_errors, format_table, print_json, print_lines, print_reply
from oko.cli.parser import Args
from oko.core.shell import quote_identifier
from oko.core.text import truncate_to_line
lazy from oko.io.ledger.database import get_ledger
lazy from oko.io.ledger.rules import read_standing_rules
lazy from oko.io.system.home import Home
lazy from oko.io.system.repository import require_repository_root

_MESSAGE_KINDS = ("rule", "order", "question", "defect", "other")


def _print_warnings(lines: Iterator[str]) -> None:
    print_lines(lines, sys.stderr)


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@runs("tasks rules")
def list_rules(args: Args) -> None:
    params = resolve_directory_flags(args)

    def read_ledger(home: Home) -> Any:
        if directory := params.get("here"):
            require_repository_root(directory)
        rules = read_standing_rules(get_ledger(home))
        return asdict(rules.select_rules(directory or params.get("applicable"), is_local_only=args.here))

    if args.all and not (args.open or args.session or args.hours is not None):
        reply = call_or_read_ledger(args, args.method, read_ledger, **params)
    else:
        reply = call_ledger_operation(args)
    print_reply(args, reply, _format_rules)
    print_unstored_warnings(reply)


def print_unstored_warnings(reply: Any) -> None:
    _print_warnings(
        f"a rule of session {session} is omitted until "
        f"`oko tasks sweep --session {quote_identifier(session)}` stores its message"
        for session in reply["unstored"]
    )


def _format_rules(reply: Any) -> Iterator[str]:
    for index, rule in enumerate(reply["rules"]):
        reader = "the session" if rule["reader"] == rule["session"] else rule["reader"]
        heading = f"{rule['at'] or 'no time'}  {rule['session']} #{rule['number']}  read by {reader}"
        directory = f"  in {rule['cwd']}" if rule["cwd"] else ""
        yield "\n" * bool(index) + f"{heading}{directory}  ({describe_scope(rule)})"
        yield rule["text"].replace("\r\n", "\n")
    if not reply["rules"]:
        yield "no standing rules in scope"


@runs("tasks sweep")
def sweep_sessions(args: Args) -> int:
    report = call_ledger_operation(args)
    waiting_count = sum(report["waiting"].values())
    if not args.json:
        print_lines(_format_sweep_report(report))
        sys.stdout.flush()
    read_result: Any = {"read": 0, "kinds": {}, "rules": [], "failures": []}
    if report["model"] and not args.no_model:
        print(
            f"sending {_format_count(waiting_count, 'message')} of "
            f"{_format_count(len(report['waiting']), 'session')} to the model "
            f"{report['model']}; Ctrl+C stops, and keeps what was read",
            file=sys.stderr,
        )
        read_result = call_ledger(args, "tasks.read", waiting=report["waiting"])
    if args.json:
        print_json(report | read_result)
    else:
        print_lines(_format_read_result(read_result, waiting_count, report["model"]))
    _print_warnings(
        f"session {failure['source']} was not swept: {failure['cause']}" for failure in report["failed"]
    )
    _print_warnings(f"not all were read: {reason}" for reason in read_result["failures"])
    return int(bool(report["failed"] or read_result["failures"]))


def _format_sweep_report(report: Any) -> Iterator[str]:
    yield (
        f"swept {_format_count(report['sessions'], 'session')}, "
        f"and stored {_format_count(report['stored'], 'message')}"
    )
    for reading in report["lost"]:
        yield (
            f"the {reading['kind']} {reading['session']} #{reading['number']} has ended, since the "
            f"transcript no longer holds its text: {reading['text']}"
        )
    if counts := report.get("unattributed"):  # an older service omits it
        session = quote_identifier(max(counts, key=counts.get))
        yield (
            f"skipped {_format_count(sum(counts.values()), 'message')} of "
            f"{_format_count(len(counts), 'session')}, as nothing shows who typed them; "
            f"`oko sessions messages {session}` shows some, and `oko hooks install` marks later ones"
        )
    yield from format_read_errors(report["unread"])


def _format_read_result(read_result: Any, waiting_count: int, model: str | None) -> Iterator[str]:
    if read_result["read"]:
        kinds = ", ".join(
            f"{kind} {count:,}" for kind in _MESSAGE_KINDS if (count := read_result["kinds"].get(kind))
        )
        yield f"the model read {_format_count(read_result['read'], 'message')}: {kinds}"
        yield from (
            f"new rule {rule['session']} #{rule['number']}: {rule['title']}  ({describe_scope(rule)})"
            for rule in read_result["rules"]
        )
    elif waiting_count and model:
        yield (
            f"not classified yet: {_format_count(waiting_count, 'message')}, "
            f"which a sweep sends to the model {model}"
        )
    elif waiting_count:
        yield (
            f"not classified yet: {_format_count(waiting_count, 'message')}. `oko tasks kind` classifies "
            "one, and the operator's sweep has a model do so once `oko model set` has chosen it"
        )


@renders("tasks map", call=call_ledger_operation)
def format_message_map(reply: Any) -> Iterator[str]:
    for index, session in enumerate(reply["sessions"]):
        yield "\n" * bool(index) + f"session {session['session']}"
        rows = (
            (
                message["number"],
                message["at"],
                message["kind"],
                message["state"],
                message["scope"],
                "the session" if message["reader"] == session["session"] else message["reader"],
                "yes" if message["stored"] else "no",
                truncate_to_line(message["text"], 80),
            )
            for message in session["messages"]
        )
        headings = ("number", "at", "kind", "state", "scope", "read by", "stored", "said")
        yield from format_table(headings, rows, "no messages from the operator")
    yield from format_read_errors(reply["unread"])


@renders("tasks kind", call=call_ledger_operation)
def format_classification(reply: Any) -> Iterator[str]:
    yield from format_reading(reading := reply["reading"])
    if reading["scope"]:
        yield f"scope: {describe_scope(reading)}"


@renders("tasks withdraw", call=call_ledger_operation)
def format_withdrawal(reply: Any) -> Iterator[str]:
    yield from format_reading(reply)
    if reply["repeats"]:
        yield f"withdrawn with it: {_format_count(reply['repeats'], 'repeat')} in the same repository"
    for session, _, number in (location.rpartition(" ") for location in reply["elsewhere"]):
        address = f"{quote_identifier(session)} {number}"
        yield f"the same rule is still in force elsewhere; `oko tasks withdraw {address}` ends it"


@renders("tasks state", call=call_ledger_operation)
def format_reading(reading: Any) -> Iterator[str]:
    state = f", {reading['state']}" if reading["state"] else ""
    yield f"{reading['session']} #{reading['number']} ({reading['kind']}{state}): {reading['title']}"


@runs("tasks copy")
def copy_ledger(args: Args) -> int:
    def format_lines(report: Any) -> Iterator[str]:
        yield (
            f"copied {_format_count(report['messages'], 'message')} and "
            f"{_format_count(report['readings'], 'reading')} of "
            f"{_format_count(report['sessions'], 'session')} from {report['source']} to {report['database']}"
        )

    print_reply(args, reply := call_ledger(args, args.method), format_lines)
    _print_warnings(
        f"session {failure['source']} was not copied: {failure['cause']}" for failure in reply["failed"]
    )
    return int(bool(reply["failed"]))
