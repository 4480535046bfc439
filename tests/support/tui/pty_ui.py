"""The terminal UI in a real PTY."""

from tests.support.pty_terminal import PtyTerminal

DETACH_KEY = b"\x1c"
_PUSH_TITLE = b"\x1b[22;0t"  # `oko attach` writes it once the terminal is in raw mode


class PtyUi(PtyTerminal):
    def wait_until_all_displayed(self, *texts):
        self.wait_until(lambda: all(text in self.screen.get_text() for text in texts))

    def answer_request(self, request_text, hint, keys):
        """Presses `keys` once the footer's `hint` shows that they are armed for that request."""
        self.wait_until_all_displayed(request_text, hint)
        self.write(keys)

    def attach_selected(self, screen_text):
        """Returns once `oko attach` has drawn `screen_text`."""
        self.output = b""
        self.write(b"\r")
        self.wait_until(lambda: _PUSH_TITLE in self.output and screen_text in self.screen.get_text())
