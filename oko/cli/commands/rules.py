"""Add, list and withdraw standing rules."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import runs
from oko.cli.commands.tasks import format_withdrawal, print_unstored_warnings
from oko.cli.ledger import call_ledger, describe_scope, get_root_variables
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.cli.working_directory import get_working_directory
from oko.core.errors import UsageError
from oko.core.ledger.added_rules import ADDED_RULE_NUMBER, is_added_rule
lazy from oko.cli.commands.sessions.sending import read_message_text


@runs("rules add")
def add_rule(args: Args) -> None:
    params = args.params | {"text": read_message_text(args), "cwd": get_working_directory()}
    rule = call_ledger(args, args.method, **params)
    print_reply(args, rule, lambda _: [f"added {_format_heading(rule)}"])


@runs("rules list")
def list_standing_rules(args: Args) -> None:
    reply = call_ledger(args, args.method, all=True, applicable=None if args.all else get_working_directory())
    print_reply(args, reply, _format_rules)
    print_unstored_warnings(reply)


@runs("rules withdraw")
def withdraw_rule(args: Args) -> None:
    if args.number is None and not is_added_rule(args.id):
        raise UsageError("oko rules withdraw requires <number> after a session; `oko rules list` shows both")
    number = args.number or ADDED_RULE_NUMBER
    reply = call_ledger(args, args.method, session=args.id, number=number, env=get_root_variables())
    print_reply(args, reply, format_withdrawal)


def _format_heading(rule: Any) -> str:
    number = "" if is_added_rule(rule["session"]) else f" {rule['number']}"
    return f"{rule['session']}{number}  ({describe_scope(rule)})"


def _format_rules(reply: Any) -> Iterator[str]:
    for rule in reply["rules"]:
        yield _format_heading(rule)
        yield from (f"  {line}" for line in rule["text"].splitlines())
    if not reply["rules"]:
        yield "no standing rules; `oko rules add TEXT` adds one"
