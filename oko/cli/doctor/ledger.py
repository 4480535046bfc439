"""Checks the ledger's database and the hooks that deliver its rules."""

import os
import shutil
from collections.abc import Iterator

from oko.cli.doctor import NOTE, OK, PROBLEM, CheckContext, CheckResult, catch_refusal
from oko.cli.upload_notice import get_database_url, print_upload_notice
from oko.core.errors import Refusal
from oko.core.shell import quote_identifier
from oko.harness import get_harness
from oko.io.storage.hook_installer import (
    build_hook_command,
    load_installed_hooks,
    read_text_or_none,
    translate_file_errors,
)
from oko.io.storage.hook_targets import HookTarget, find_hook_targets, get_base_harness, get_hooks


def run_checks(context: CheckContext) -> Iterator[CheckResult]:
    print_upload_notice()
    yield from catch_refusal("ledger", _check_ledger(context))
    yield from _check_hooks(context)


def _check_ledger(context: CheckContext) -> Iterator[CheckResult]:
    status = context.call("tasks.status", database=get_database_url())
    if not status["exists"]:
        yield CheckResult("ledger", OK, f"{status['database']} is created on first use")
        return
    yield CheckResult("ledger", OK, f"{status['database']} is reachable; sessions: {status['sessions']:,}")
    for session in status["unreconciled"]:
        detail = f"session {session} no longer matches its transcript"
        yield CheckResult(
            "ledger", PROBLEM, detail, f"oko tasks sweep --session {quote_identifier(session)} --reconcile"
        )
    if corrupt_titles := status["corruptTitles"]:
        detail = f"open tasks whose titles are corrupt, and are not used: {', '.join(corrupt_titles)}"
        yield CheckResult("ledger", PROBLEM, detail, "check the disk, and restore the ledger from a backup")
    if status["uncopied"]:
        detail = (
            f"standing rules that only the local ledger holds, so no session gets them: {status['uncopied']}"
        )
        yield CheckResult("ledger", PROBLEM, detail, "oko tasks copy")
    reply = context.call("tasks.rules", all=True)
    yield CheckResult("ledger", OK, f"standing rules: {len(reply['rules']):,}")
    for session in reply["unstored"]:
        detail = f"a rule of session {session} is not stored yet; if its transcript was deleted, withdraw it"
        yield CheckResult("ledger", PROBLEM, detail, f"oko tasks sweep --session {quote_identifier(session)}")


def _check_hooks(context: CheckContext) -> Iterator[CheckResult]:
    edits = load_installed_hooks(context.home).edits
    missing_harnesses = []
    for target in dict.fromkeys(find_hook_targets(context.home, os.environ).values()):
        edited_paths = (path for path, edit in edits.items() if edit.harness == target.key)
        paths = dict.fromkeys([target.path, *edited_paths])
        results = [_check_hook(target._replace(path=path), was_installed=path in edits) for path in paths]
        yield from filter(None, results)
        if not results[0]:
            missing_harnesses.append(target.name)
    if missing_harnesses:
        detail = f"none is installed for {', '.join(missing_harnesses)}, whose sessions get no standing rules"
        # Claude Code publishes its state anyway.
        if unmonitored_harnesses := [name for name in missing_harnesses if name != "claude"]:
            detail += f"; outside Oko, no dialog of {', '.join(unmonitored_harnesses)} is seen"
        yield CheckResult("hooks", NOTE, detail, "oko hooks install")


def _check_hook(target: HookTarget, *, was_installed: bool) -> CheckResult | None:
    harness, path = target.name, target.path
    hooks, install_command = get_hooks(target.key), f"oko hooks install --harness {harness}"
    try:
        with translate_file_errors(path, "correct it"):
            if not hooks.extract_own_content(content := read_text_or_none(path) or ""):
                detail = f"{harness}: the hook is missing from {path}"
                return CheckResult("hooks", PROBLEM, detail, install_command) if was_installed else None
            if hooks.add_hooks(content, build_hook_command(target.key)) != content:
                detail = f"{harness}: the hook in {path} is outdated: this Oko installs another"
                return CheckResult("hooks", PROBLEM, detail, install_command)
            if blocking_reason := hooks.find_blocking_reason(path, read_text_or_none):
                is_in_use = shutil.which(get_harness(get_base_harness(target.key)).traits.command[0])
                return CheckResult("hooks", PROBLEM if is_in_use else NOTE, blocking_reason)
    except Refusal as refusal:
        return CheckResult("hooks", PROBLEM, str(refusal)) if was_installed else None
    return CheckResult("hooks", OK, f"{harness}: installed in {path}")
