"""Choose the model that judges instructions and compares texts with rulings."""

import os
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import renders, runs
from oko.cli.dispatch import call_operation
from oko.cli.output import format_model_name, print_reply
from oko.cli.parser import Args
from oko.core.text import format_duration


@runs("model set")
def set_model(args: Args) -> None:
    print_reply(args, call_operation(args, env=dict(os.environ)), format_status)


@runs("model probe")
def probe_model(args: Args) -> None:
    reply = call_operation(args, env=dict(os.environ))
    duration_text = format_duration(reply["seconds"])
    line = f"{format_model_name(reply['model'])} answered within the schema in {duration_text}"
    print_reply(args, reply, lambda _: [line])


@renders("model show", "model clear")
def format_status(status: Any) -> Iterator[str]:
    if not (model := status["model"]):
        yield "no model is set, so no text goes to one; `oko model set --help` shows the choices"
        return
    yield f"model: {format_model_name(model)}" + ("" if model["setAt"] else " (Brama, from the environment)")
    if model["keyEnv"]:
        missing_key_hint = "; Oko's environment lacks it: export it and run `oko model probe`"
        yield f"key: read from {model['keyEnv']}, never stored{'' if status['hasKey'] else missing_key_hint}"
    timeout_text = format_duration(model["deadline"])
    yield f"limits: {timeout_text} per call, {model['concurrentCalls']} concurrent calls"
    usage = status["today"]
    yield (
        f"today: {usage['calls']:,} of {model['dailyCalls']:,} calls, "
        f"{usage['unasked']:,} of {model['dailyUnasked']:,} unasked"
    )
    yield "While a ruling is in force, it gets each text that is sent to an executor, with the rulings."
    if model["dailyUnasked"]:
        yield (
            "Automatic calls get transcript text only from sessions that have a role, within the daily cap; "
            "`oko model set --daily-unasked 0` stops that."
        )
