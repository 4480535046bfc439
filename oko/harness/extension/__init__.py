"""The channel of a CLI that loads Oko's JavaScript.

The extension posts its complete state at each change, and the response carries the commands. An agent
outlives the service that launched it, so keys may be added to these messages but never removed.
"""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from oko.core.dialog_requests import describe_request, may_edit_files, parse_questions
from oko.core.screen_state import Decision, Dialog, DialogKind
from oko.harness.channel import (
    Answer,
    Binding,
    ChannelProtocol,
    ChannelState,
    ChannelTransport,
    Command,
    Message,
)
from oko.harness.extension.usage import parse_usage_reading
from oko.harness.screens import ESCAPE_KEY
lazy from oko.harness.extension.forms import FormField, encode_form, parse_form

_MODULE_SOURCES = {
    name: Path(__file__).with_name(name).read_text() for name in ("connection.mjs", "socket.mjs")
}


class _DialogRequest(msgspec.Struct, rename="camel"):
    kind: DialogKind
    id: str | None = None
    text: str = ""
    tool: str = ""
    input: Any = None
    decisions: frozenset[Decision] = frozenset()
    # An older extension omits these, and would ignore an answer's `reason` and `values`.
    accepts_reason: bool = False
    accepts_answers: bool = False


class _ExtensionReport(msgspec.Struct, rename="camel"):
    session: str
    transcript: str | None = None
    busy: bool = False
    request: _DialogRequest | None = None
    pending: frozenset[str] = frozenset()
    output_count: int = 0
    interrupt_count: int = 0
    is_interruptible: bool = True
    results: dict[str, str | None] = {}
    usage: Any = None


class ExtensionProtocol(ChannelProtocol):
    transport = ChannelTransport.LONG_POLL

    def __init__(self) -> None:
        super().__init__()
        self._dialog_request: _DialogRequest | None = None
        self._dialog: Dialog | None = None  # of `_dialog_request`
        self._form_fields: Sequence[FormField] = ()  # one for each question of `_dialog`

    def receive_message(self, message: Message) -> None:
        report = msgspec.convert(message, _ExtensionReport)
        if report.request != self._dialog_request:  # every report repeats it, and a diff is costly
            self._dialog, self._form_fields = _build_dialog(report.request) if report.request else (None, ())
            self._dialog_request = report.request
        self.output_count = report.output_count
        self.results |= report.results
        self.state = ChannelState(
            binding=Binding(report.session, report.transcript or None),
            busy=report.busy,
            dialog=self._dialog,
            pending=report.pending,
            is_interruptible=report.is_interruptible,
            interrupt_count=report.interrupt_count,
            usage_reading=parse_usage_reading(report.usage),
        )

    def execute_command(self, command: Command) -> None:
        message = {"type": type(command).__name__.lower(), **msgspec.to_builtins(command)}
        if isinstance(command, Answer) and message.pop("answers"):
            if not self._dialog or self._dialog.request_id != command.request_id:
                self.results[command.id] = "the dialog has closed"
                return
            message["values"] = encode_form(self._form_fields, command.answers)
        self.outgoing_messages.append(message)


def build_support_files(directory: str, **settings: object) -> dict[str, str]:
    """The modules that an extension in `directory` imports. `settings.mjs` exports `settings`."""
    return {
        **{f"{directory}/{name}": source for name, source in _MODULE_SOURCES.items()},
        f"{directory}/settings.mjs": f"export default {json.dumps(settings)};\n",
    }


def _build_dialog(request: _DialogRequest) -> tuple[Dialog, Sequence[FormField]]:
    describe_input = partial(describe_request, request.tool, request.input)
    text = request.text or describe_input()
    fields: Sequence[FormField] = ()
    match request.kind, request.input:
        case DialogKind.QUESTION, {"html": str(html)}:
            form = parse_form(html)
            text, fields = form.text or text, form.fields
        case DialogKind.QUESTION, {"questions": items}:
            fields = [
                FormField(question.text, question, question.options) for question in parse_questions(items)
            ]
    # OMP's API rejects a plan only with a prompt, in which it would run commands and attach files.
    denies_by_key = request.kind is DialogKind.PLAN and request.decisions == {Decision.ALLOW}
    dialog = Dialog(
        request.kind,
        text,
        deny=(ESCAPE_KEY,) if denies_by_key else (),
        request_id=request.id,
        channel_decisions=request.decisions,
        questions=tuple(field.question for field in fields),
        accepts_answers=request.accepts_answers and bool(fields),
        accepts_reason=request.accepts_reason,
        is_complete=request.input is not None,
        describe_edits=describe_input if may_edit_files(request.input) and not request.text else None,
    )
    return dialog, fields
