"""Checks for conditions that refuse a send to an executor or leave its instruction unsettled."""

import os
import shutil
from collections.abc import Iterator
from typing import Any

from oko.cli.doctor import NOTE, OK, PROBLEM, CheckContext, CheckResult, catch_refusal, try_run_check
from oko.cli.output import format_model_name
from oko.core.errors import Refusal
from oko.core.governance.standing import StandingLevels
from oko.core.model import get_brama_url
from oko.io.model import ModelCallError
from oko.io.model.headless import resolve_command
from oko.io.registers import scorecard
from oko.io.registers.database import get_database
from oko.io.storage.config import load_config
from oko.io.storage.declarations import load_declaration


def run_checks(context: CheckContext) -> Iterator[CheckResult]:
    reply = context.call("rulings.list")
    yield from _check_rulings(reply)
    yield from catch_refusal("model", _check_model(context, len(reply["rulings"])))
    yield from catch_refusal("standing", _check_standing(context))


def _check_rulings(reply: Any) -> Iterator[CheckResult]:
    catalogue = reply["catalogue"]
    tama_summary = (
        f"blocking hooks in {catalogue}: {len(reply['hooks'])}" if catalogue else "no Tama catalogue"
    )
    if reply["unread"]:
        yield CheckResult("rulings", PROBLEM, reply["unread"][0]["cause"])
    else:
        yield CheckResult("rulings", OK, f"in force: {len(reply['rulings'])}; {tama_summary}")
    for hook in reply["hooks"]:
        if hook["command"]:
            detail = f"Tama hook {hook['hook']} is unbound, so sends to executors are refused"
            yield CheckResult("rulings", PROBLEM, detail, hook["command"])


def _check_model(context: CheckContext, ruling_count: int) -> Iterator[CheckResult]:
    status = context.call("model.show")
    if not (model := status["model"]):
        flags = (
            "--brama"
            if get_brama_url(os.environ)
            else "--harness claude|codex, or --url <url> --model <name>"
        )
        if ruling_count:
            severity, effect_description = PROBLEM, "rulings are in force, so sends to executors are refused"
        else:
            severity, effect_description = NOTE, "senders settle their own instructions"
        yield CheckResult("model", severity, f"none is set: {effect_description}", f"oko model set {flags}")
        return
    name, call_count = format_model_name(model), status["today"]["calls"]
    try:
        if model["harness"]:
            resolve_command(model["harness"], load_config(context.home), os.environ)
    except ModelCallError as error:
        raise Refusal(f"the model {error}") from None
    if status["hasKey"] is False:
        detail = f"{name} needs {model['keyEnv']}, which Oko's environment lacks"
        yield CheckResult("model", PROBLEM, detail, f"export {model['keyEnv']}, then oko model probe")
    elif call_count >= model["dailyCalls"]:
        detail = f"{name} has reached its daily limit with {call_count:,} calls"
        yield CheckResult("model", PROBLEM, detail, "oko model set --daily-calls <n>")
    else:
        yield CheckResult("model", OK, f"{name} is set, and was not called; `oko model probe` tries it")


def _check_standing(context: CheckContext) -> Iterator[CheckResult]:
    def describe_levels() -> str:
        declaration = load_declaration(context.home, "standing.json", StandingLevels)
        return f"levels: {', '.join(level.level for level in declaration.levels)}"

    yield try_run_check("standing", describe_levels)
    if not shutil.which("git"):
        yield CheckResult(
            "standing", NOTE, "git is not on PATH, so no commit can be attributed", "install git"
        )
    database = get_database(context.home.user_home)
    problem_entries = database.read(scorecard.list_problem_entries) if database.exists() else []
    for entry in {(entry.trouble, entry.commit): entry for entry in reversed(problem_entries)}.values():
        yield CheckResult("standing", PROBLEM, f"sends are refused: {entry.blocking_reason}")
