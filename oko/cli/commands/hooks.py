"""Give every session the standing rules, at its start and after each compaction."""

import json
import os
import select
import shlex
import sys
import threading
import time
from contextlib import suppress
lazy from collections.abc import Callable, Iterator
lazy from typing import Any

from oko.cli.command_registry import declare_local_command, renders
from oko.cli.dispatch import call_method, connect_to_service
from oko.cli.ledger import call_ledger_operation, describe_scope, get_root_variables
from oko.cli.parser import Args, build_argument, build_flag
from oko.cli.upload_notice import get_database_url
from oko.cli.working_directory import get_working_directory
from oko.core.errors import Refusal
from oko.core.limits import MAX_HOOK_INPUT_BYTES
from oko.core.text import truncate_to_line
from oko.io.rpc.connection import NoService
from oko.io.system.home import Home
from oko.io.system.timeouts import Timeouts
lazy from oko.core.ledger.hook_context import HookContext
lazy from oko.io.agent_state.hook_events import record_event
lazy from oko.io.ledger.engines import LedgerUnavailableError
lazy from oko.io.ledger.hook_rules import HookSession, load_available_rules, load_fallback_rules
lazy from oko.io.rpc.versions import diagnose_reply_error
lazy from oko.io.storage.hook_targets import get_base_harness

_INPUT_TIMEOUT_SECONDS = 1.0
_DIRECT_READ_SECONDS = 1.0  # reserved for that read, in case the service hangs after the ping
_FAILURE_PREFIX = "Oko could not read"  # of the hook context text, in every version
_MAX_DISPLAYED_RULES = 20
_MAX_DIFF_LINES = 4


@renders("hooks uninstall", call=call_ledger_operation)
def format_changes(report: Any) -> Iterator[str]:
    verb = "would change" if report["dryRun"] else "changed"
    harnesses_by_scope: dict[str, dict[str, None]] = {}
    for change in report["changes"]:
        yield f"{change['harness']}: {verb if change['diff'] else 'no change to'} {change['path']}"
        yield from (f"  {line}" for line in change["diff"][:_MAX_DIFF_LINES])
        if omitted_lines := change["diff"][_MAX_DIFF_LINES:]:
            yield f"  and {len(omitted_lines)} more lines, which --json shows"
        harnesses_by_scope.setdefault(_describe_hook_scope(change["reach"]), {})[change["harness"]] = None
    yield ""
    yield from (f"{', '.join(names)}: {scope}" for scope, names in harnesses_by_scope.items())
    yield from (
        f"{change['harness']}: {change['obstacle']}" for change in report["changes"] if change["obstacle"]
    )


def _describe_hook_scope(scope: Any) -> str:
    repositories = " or ".join(scope["repositories"])
    local_description = f"a session in {repositories} gets only the rules said in that repository"
    if not scope["everywhere"]:
        return f"{local_description}, and any other gets none." if repositories else "no session gets rules."
    subject = f"{local_description}; any other" if repositories else "every session, in every directory,"
    effect_description = (
        "gets the global rules and those of its repository, and sends them to its own model provider."
    )
    return f"{subject} {effect_description}"


@renders("hooks install", call=call_ledger_operation)
def format_install_report(report: Any) -> Iterator[str]:
    yield from format_changes(report)
    if (rules := report["rules"]) is None:
        yield f"The rules cannot be read now, and sessions will receive this error: {report['cause']}"
        return
    yield (
        f"Standing rules{' said in this repository' if report['repository'] else ''}: "
        f"{len(rules) or 'none yet'}"
    )
    yield from (
        f"  {truncate_to_line(rule['text'], 80)}  ({describe_scope(rule)})"
        for rule in rules[-_MAX_DISPLAYED_RULES:]
    )
    if rules[_MAX_DISPLAYED_RULES:]:
        yield f"  and {len(rules) - _MAX_DISPLAYED_RULES} older ones, which `oko tasks rules --all` prints"


@declare_local_command(
    "hooks run",
    build_argument("--harness", "the calling CLI (claude)", default="claude", metavar="NAME"),
    build_argument("--part", "print only this part of the text, from 1", type="positive_int", metavar="N"),
    build_flag("--flat", "print the context as a top-level key"),
    build_flag("--report-state", "record the session start or the dialog in the event, and print nothing"),
    example="oko hooks run",
)
def run_hook(args: Args) -> None:
    """The installed hook: reads the CLI's event, and prints the rules in that CLI's format.

    It always succeeds, within six seconds. If the rules cannot be read, the session receives the error.
    """
    if args.report_state:
        _report_state(args.harness)
        return
    started_at = time.monotonic()
    event = {key: value for key, value in _read_event().items() if isinstance(value, str)}
    name = event.get("hook_event_name", "SessionStart")
    session = None if name == "SubagentStart" else event.get("session_id")
    try:
        deadline = started_at + Timeouts.hook
        text = _fetch_text(args, session, event.get("cwd") or get_working_directory(), deadline)
    except Exception as error:
        text = _format_failure(str(error) or repr(error))
    context = {"additionalContext": text}
    output = context if args.flat else {"hookSpecificOutput": {"hookEventName": name, **context}}
    print(json.dumps(output if text else {}), flush=True)
    os._exit(0)  # a blocked thread must not delay the agent


def _report_state(harness: str) -> None:
    try:
        record_event(Home.from_environment(), get_base_harness(harness), _read_event())
    except (OSError, ValueError, Refusal) as error:
        print(f"the agent's state was not recorded: {error}", file=sys.stderr)


def _fetch_text(args: Args, session: str | None, cwd: str, deadline: float) -> Any:
    def call_service() -> Any:
        caller = {"harness": args.harness, "session": session, "cwd": cwd, "program": _get_oko_command()}
        if args.part:
            caller["part"] = args.part
        reply = call_method(
            args, "hooks.run", **caller, database=get_database_url(), env=get_root_variables()
        )
        text = reply.get("text", False) if isinstance(reply, dict) else False
        if text is None or (isinstance(text, str) and not text.startswith(_FAILURE_PREFIX)):
            return text
        if reason := diagnose_reply_error(args.socket):  # this version may be able to read the ledger
            raise Refusal(reason)
        if not isinstance(text, str):
            raise Refusal(f"the reply to hooks.run has no text: {reply}")
        return text

    def ping_service() -> None:
        connect_to_service(args).call("service.status", {})

    try:
        if not args.socket:
            _run_until_deadline(time.monotonic() + Timeouts.hook_ping, ping_service)
        return _run_until_deadline(deadline - _DIRECT_READ_SECONDS, call_service)
    except (Refusal, TimeoutError) as error:
        if args.socket:
            raise
        can_sweep = isinstance(error, NoService)

    # Starting the actors would triple the time, and only a sweep needs them.
    if not (hook_session := HookSession(home := Home.from_environment(), args.harness, cwd)).is_in_scope:
        return None
    try:
        available_rules = _run_until_deadline(deadline, lambda: load_available_rules(home))
    except TimeoutError as error:
        available_rules = load_fallback_rules(home, LedgerUnavailableError(str(error)))
    if can_sweep and available_rules.rule_set.unstored:
        with suppress(TimeoutError):
            return _run_until_deadline(deadline, call_service)
    return hook_session.render_context(available_rules, _get_oko_command(), session, args.part)


def _run_until_deadline[T](deadline: float, job: Callable[[], T]) -> T:
    """Raises TimeoutError at `deadline`, and abandons `job`. `concurrent.futures` is too slow to import."""
    results: list[T] = []
    errors: list[Exception] = []

    def run_job() -> None:
        try:
            results.append(job())
        except Exception as error:
            errors.append(error)

    (worker := threading.Thread(target=run_job, daemon=True)).start()
    worker.join(deadline - time.monotonic())
    if results:
        return results[0]
    raise errors[0] if errors else TimeoutError("timed out waiting for a reply")


def _read_event() -> dict[str, Any]:
    """Returns {} if stdin has no JSON object, so that the rules are still printed."""
    data, deadline = b"", time.monotonic() + _INPUT_TIMEOUT_SECONDS
    try:
        while (
            len(data) < MAX_HOOK_INPUT_BYTES
            and select.select([0], [], [], max(deadline - time.monotonic(), 0))[0]
        ):
            if not (chunk := os.read(0, 1 << 20)):
                break
            data += chunk
        return dict(json.loads(data).items())
    except OSError, ValueError, AttributeError, RecursionError:
        return {}


def _get_oko_command() -> str:
    """Uses an absolute path: Codex runs commands in a login shell, which may reset PATH."""
    script = os.path.join(os.path.dirname(sys.executable), "oko")
    return shlex.join([script] if os.access(script, os.X_OK) else [sys.executable, "-P", "-m", "oko"])


def _format_failure(reason: str) -> str:
    return HookContext(rules=(), failure=reason, program=_get_oko_command()).render_text(0, len)
