"""The demo agent's launch and terminal interface."""

import os
import re
from collections.abc import Sequence

from attrs import evolve

from oko.core.answers import QuestionAnswer
from oko.core.screen_state import Composer, Dialog, DialogKind, Question, ScreenState, StartupScreen
from oko.demo_agent import screen as layout
from oko.demo_agent.dialog import DIALOG_HEADINGS
from oko.demo_agent.keys import CTRL_U, STEER_KEY
from oko.demo_agent.script import MULTIPLE_SUFFIX
from oko.harness import screens
from oko.harness.demo.traits import DemoTraits
from oko.harness.driver import (
    PASTE_END,
    PASTE_START,
    AgentProcess,
    Binding,
    Driver,
    LaunchPlan,
    LaunchRequest,
    ScreenView,
    SessionUsage,
)

_BINDING_FILE = "session"
_DIALOG_STEPS = {heading: step for step, heading in DIALOG_HEADINGS.items()}
_OPTION_LINE = re.compile(r"  \d+\. (.*)")


class DemoDriver(Driver):
    command = DemoTraits.command
    install_hint = "it comes with Oko, so reinstall that"
    resumes_by_path = True
    steer_key = STEER_KEY

    def build_launch_plan(self, request: LaunchRequest) -> LaunchPlan:
        args = ["--binding", os.path.join(request.terminal_directory, _BINDING_FILE)]
        args += ["--model", request.model] if request.model else []
        if request.resume and request.resume.transcript:
            args += ["--session", request.resume.session, "--transcript", request.resume.transcript]
        return LaunchPlan([*args, *request.args])

    def find_binding(self, process: AgentProcess) -> Binding | None:
        content = process.read_text(os.path.join(process.terminal_directory, _BINDING_FILE)) or ""
        session, _, transcript = content.partition("\n")
        return Binding(session, transcript) if transcript.endswith(f"_{session}.jsonl") else None

    def classify_screen(self, screen: ScreenView) -> ScreenState:
        if not screen.has_bracketed_paste or not any(screen.lines):
            return StartupScreen()
        row = screen.cursor[1]
        match screen.lines[max(row - 1, 0) : row + 3]:
            case [layout.HORIZONTAL_RULE, line, layout.HORIZONTAL_RULE, status] if line.startswith(
                layout.PROMPT_MARKER.rstrip()
            ):
                return Composer(line[len(layout.PROMPT_MARKER) :], busy=status == layout.BUSY_TEXT)
            case [_, _, layout.HORIZONTAL_RULE, status] if dialog := _read_dialog(
                screen.lines[: row + 1], status
            ):
                return dialog
        return Dialog(DialogKind.UNKNOWN, "\n".join(screen.lines).strip())

    def encode_answers(self, dialog: Dialog, answers: Sequence[QuestionAnswer]) -> Sequence[bytes]:
        return [CTRL_U + _encode_answer(answer) + screens.RETURN_KEY for answer in answers]

    def is_text_displayed(self, composer: Composer, text: str) -> bool:
        return composer.draft == layout.format_preview(f"{text.rstrip()} ").rstrip()

    def detect_session_usage(
        self, process: AgentProcess, session: str, *, matches_cwd_or_argv: bool
    ) -> SessionUsage | None:
        return SessionUsage.RUNS if any(session in path for path in process.list_open_files()) else None


def _read_dialog(rows: Sequence[str], status: str) -> Dialog | None:
    """`rows` ends with the last row of the request."""
    heading_row = screens.find_row_above(rows, len(rows) - 1, _DIALOG_STEPS.__contains__)
    if heading_row is None:
        return None
    heading, request = rows[heading_row], ""
    for row in rows[heading_row + 1 :]:
        separator = "" if row.startswith(layout.WRAP_GUTTER.strip()) else "\n"
        request += separator + row[len(layout.LINE_GUTTER) :]
    if (step := _DIALOG_STEPS[heading]) == "question":
        questions = _parse_questions(request.removeprefix("\n"))
        # Keys would go to the wrong question once a person has answered the first.
        is_unanswered = status.startswith("Answer 1:")
        return Dialog(
            DialogKind.QUESTION,
            request.removeprefix("\n"),
            deny=(screens.ESCAPE_KEY,),
            questions=questions,
            accepts_answers=is_unanswered,
            is_complete=True,
        )
    kind = DialogKind.PLAN if step == "plan" else DialogKind.PERMISSION
    return Dialog(kind, f"{heading.partition('?')[0]}?{request}", (b"1",), (b"2",), is_complete=True)


def _parse_questions(request: str) -> tuple[Question, ...]:
    questions: list[Question] = []
    for line in request.split("\n"):
        if questions and (option := _OPTION_LINE.fullmatch(line)):
            questions[-1] = evolve(questions[-1], options=(*questions[-1].options, option[1]))
        else:
            text = line.removesuffix(MULTIPLE_SUFFIX)
            questions.append(Question(text, multiple=text != line))
    return tuple(questions)


def _encode_answer(answer: QuestionAnswer) -> bytes:
    if answer.text:
        return b":" + PASTE_START + answer.text.encode() + PASTE_END
    return ",".join(map(str, answer.options)).encode()
