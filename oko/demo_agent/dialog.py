"""The dialog of an `ask`, `edit`, `plan` or `question` step."""

import os
lazy import difflib

from oko.demo_agent.keys import ESCAPE_KEY, RETURN_KEY, edit_line
from oko.demo_agent.screen import format_preview, render_dialog
from oko.demo_agent.script import MULTIPLE_SUFFIX, parse_edit, parse_questions

DIALOG_HEADINGS = {
    "ask": "Allow this command? 1: this once, 2: no",
    "edit": "Allow this edit? 1: this once, 2: no",
    "plan": "Approve this plan? 1: yes, 2: no",
    "question": "Type N,N or :TEXT, then Return",
}


class Dialog:
    def __init__(self, step: str, argument: str) -> None:
        self.step, self.argument = step, argument
        self.answers: list[str] = []
        self._typed_answer = ""  # the typed answer to the next question

    def render_rows(self) -> list[str]:
        progress = f"Answer {len(self.answers) + 1}: {format_preview(self._typed_answer)}"
        status = progress if self.step == "question" else ""
        return render_dialog(DIALOG_HEADINGS[self.step], _format_request(self.step, self.argument), status)

    def handle_paste(self, text: str) -> None:
        if self._typed_answer.startswith(":"):
            self._typed_answer += text

    def handle_key(self, key: bytes) -> bool | None:
        """Returns whether the step is allowed, or None while the dialog stays open."""
        if key == ESCAPE_KEY:
            return False
        if self.step != "question":
            return {RETURN_KEY: True, b"1": True, b"2": False}.get(key)
        if key != RETURN_KEY:
            self._typed_answer = edit_line(self._typed_answer, key)
            return None
        entry, self._typed_answer = self._typed_answer, ""
        questions = parse_questions(self.argument)
        text, options = questions[len(self.answers)]
        labels = {str(number): label for number, label in enumerate(options, 1)}
        selected_labels = (
            [entry[1:]] if entry.startswith(":") else [labels.get(number, "") for number in entry.split(",")]
        )
        if all(selected_labels):
            self.answers.append(f"{text.removesuffix(MULTIPLE_SUFFIX)} {', '.join(selected_labels)}")
        return True if len(self.answers) == len(questions) else None


def _format_request(step: str, argument: str) -> list[str]:
    """The lines of the dialog of `step`."""
    if step == "question":
        return [
            line
            for text, options in parse_questions(argument)
            for line in (text, *(f"  {number}. {label}" for number, label in enumerate(options, 1)))
        ]
    if step == "edit":
        path, content = parse_edit(argument)
        old_lines = []
        if os.path.isfile(path):
            with open(path, encoding="utf-8", errors="replace") as file:
                old_lines = file.read().splitlines()
        return list(difflib.unified_diff(old_lines, content.splitlines(), path, path, lineterm=""))
    return argument.split("\\n") if step == "plan" else [f"$ {argument}"]
