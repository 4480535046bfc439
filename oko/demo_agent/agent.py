"""The demo agent's event loop, which connects its keys, script, screen and transcript."""

import os
import select
import signal
import sys
import termios
import tty
from types import SimpleNamespace

from oko.demo_agent.dialog import DIALOG_HEADINGS, Dialog
from oko.demo_agent.keys import CTRL_C, ESCAPE_KEY, RETURN_KEY, STEER_KEY, InputDecoder, edit_line
from oko.demo_agent.options import parse_options
from oko.demo_agent.screen import draw_rows, render_composer
from oko.demo_agent.script import build_call, parse_edit, parse_steps, read_paragraphs
from oko.demo_agent.shell_call import ShellCall
from oko.demo_agent.transcript import Transcript


class Agent:
    def __init__(self, options: SimpleNamespace) -> None:
        self.options = options
        self.history = ["Oko's demo agent. /clear begins a new session, /exit leaves."]
        self.input_decoder = InputDecoder()
        self.draft = ""
        self.steps: list[tuple[str, str]] = []
        self.script_paragraphs = iter(read_paragraphs(options.script) if options.script else ())
        self.queued_texts: list[str] = []
        self.call_id = ""
        self.tool_name: object = "bash"
        self.dialog: Dialog | None = None
        self.shell_call: ShellCall | None = None
        self.begin_session(Transcript(options.session, options.transcript))

    def begin_session(self, transcript: Transcript) -> None:
        self.transcript = transcript
        if self.options.binding:
            temporary_path = f"{self.options.binding}.new"
            with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.write(os.fsencode(f"{transcript.session}\n{transcript.path}"))
            os.replace(temporary_path, self.options.binding)

    def run(self) -> None:
        saved_attributes = termios.tcgetattr(0)
        tty.setraw(0)
        signal.signal(signal.SIGWINCH, lambda *_: self.draw_screen())
        signal.signal(signal.SIGHUP, lambda *_: sys.exit(129))
        os.write(1, b"\x1b[?2004h")
        try:
            while True:
                self.transcript.flush()
                self.draw_screen()
                self.wait_for_input()
        finally:
            self.transcript.flush()
            self.kill_call()
            try:
                os.write(1, b"\x1b[?2004l\r\n")
                termios.tcsetattr(0, termios.TCSANOW, saved_attributes)
            except OSError, termios.error:  # the terminal has hung up
                pass

    def wait_for_input(self) -> None:
        if not self.shell_call or 0 in select.select([0, self.shell_call.output_fd], [], [])[0]:
            self.feed_input(os.read(0, 1 << 16) or sys.exit(129))
        elif not self.shell_call.read_output():
            call, self.shell_call = self.shell_call, None
            self.end_call(call.output.decode(errors="replace"), call.wait_for_exit() != 0)
            self.run_next_step()

    def render_rows(self) -> list[str]:
        if self.dialog:
            return self.dialog.render_rows()
        return render_composer(self.draft, is_busy=bool(self.shell_call))

    def draw_screen(self) -> None:
        rows = [*self.history[-12:], *self.render_rows()]
        draw_rows(rows[-max(os.get_terminal_size(1).lines or 24, 5) :] if self.dialog else rows)

    def add_history(self, prefix: str, text: str) -> None:
        self.history.append(f"{prefix} {' '.join(ascii(text[:100])[1:-1].split())}")
        del self.history[:-12]

    def feed_input(self, data: bytes) -> None:
        for event in self.input_decoder.decode_input(data):
            if isinstance(event, str):
                self.handle_paste(event)
            else:
                self.handle_key(event)

    def handle_paste(self, text: str) -> None:
        if self.dialog:
            self.dialog.handle_paste(text)
        else:
            self.draft += text

    def handle_key(self, key: bytes) -> None:
        if self.dialog:
            if (is_allowed := self.dialog.handle_key(key)) is not None:
                self.answer_dialog(self.dialog, is_allowed)
        elif key in (RETURN_KEY, STEER_KEY):
            text, self.draft = self.draft.strip(), ""
            self.submit_text(text)
        elif key == ESCAPE_KEY and self.shell_call:
            self.kill_call()
            self.abort_turn("Command aborted")
        else:
            self.draft = "" if key == CTRL_C else edit_line(self.draft, key)

    def submit_text(self, text: str) -> None:
        if text in ("/exit", "exit"):
            sys.exit(0)
        elif text in ("/clear", "/new") and not self.shell_call:
            self.begin_session(Transcript())
            self.history = ["A new session."]
        elif text.startswith("/"):
            self.add_history("!", f"{text} is not a command")
        elif text:
            self.queued_texts.append(text)
            if not self.shell_call:
                self.run_next_step()

    def run_next_step(self) -> None:
        while self.queued_texts:
            text = self.queued_texts.pop(0)
            self.transcript.add_message(role="user", content=[{"type": "text", "text": text}])
            self.add_history("you:", text)
            self.steps = parse_steps(
                [*self.options.does, *next(self.script_paragraphs, ()), *text.split("\n")]
            )
        if self.options.forever and self.steps:
            self.steps.append(self.steps[0])
        step, argument = self.steps.pop(0) if self.steps else ("say", "Done.")
        if step == "die":
            sys.exit(int(argument) if argument.isdigit() else 1)
        elif step == "fail":
            self.add_response("error", errorMessage=argument)
        elif step == "say":
            self.add_response("stop", {"type": "text", "text": argument})
            self.add_history("agent:", argument)
        else:
            self.call_id = f"call_{os.urandom(6).hex()}"
            call = build_call(step, argument)
            self.tool_name = call["name"]
            self.add_response("toolUse", {"type": "toolCall", "id": self.call_id} | call)
            if step in DIALOG_HEADINGS:
                self.dialog = Dialog(step, argument)
            else:
                self.start_call(argument)

    def add_response(self, stop_reason: str, *content: object, **extra_fields: object) -> None:
        usage = {"input": 100, "output": 10, "cacheRead": 0, "cacheWrite": 0}
        fields = {"model": self.options.model, "usage": usage, "stopReason": stop_reason, "content": content}
        self.transcript.add_message(role="assistant", **fields, **extra_fields)

    def answer_dialog(self, dialog: Dialog, is_allowed: bool) -> None:
        self.dialog = None
        if not is_allowed:
            self.abort_turn("Denied")
        elif dialog.step == "ask":
            self.start_call(dialog.argument)
        else:
            try:
                if dialog.step == "edit":
                    path, content = parse_edit(dialog.argument)
                    with open(path, "w", encoding="utf-8") as file:
                        file.write(content)
                self.end_call("\n".join(dialog.answers) or "Approved", False)
            except OSError as error:
                self.end_call(str(error), True)
            self.run_next_step()

    def abort_turn(self, reason: str) -> None:
        self.end_call(reason, True)
        self.add_response("aborted", errorMessage="Operation aborted")
        self.steps.clear()
        if self.queued_texts:
            self.run_next_step()

    def start_call(self, command: str) -> None:
        self.transcript.flush()
        self.add_history("$", command)
        self.shell_call = ShellCall(command)

    def kill_call(self) -> None:
        call, self.shell_call = self.shell_call, None
        if call:
            call.kill()

    def end_call(self, text: str, is_error: bool) -> None:
        content = [{"type": "text", "text": text}]
        self.transcript.add_message(
            role="toolResult",
            toolCallId=self.call_id,
            toolName=self.tool_name,
            content=content,
            isError=is_error,
        )


def main(agent_class: type[Agent] = Agent, *list_options: str) -> None:
    """`list_options` names a subclass's additional repeatable options."""
    try:
        agent_class(parse_options(sys.argv[1:], list_options)).run()
    except OSError as error:  # such as a full disk
        sys.exit(f"the demo agent failed: {error}")
