"""One real CLI in its own PTY, controlled through its driver without a service."""

import os
import tempfile
import time
from pathlib import Path

from oko.core.screen_state import Composer
from oko.harness import get_harness
from oko.harness.driver import LaunchRequest
from oko.io.system.agent_process import LocalProcess
from tests.support.pty_terminal import PtyTerminal


class DrivenCli(PtyTerminal):
    """Started with the arguments that Oko adds to a launch without a channel."""

    def __init__(self, clis, harness, args, size=(120, 40)):
        self.driver = get_harness(harness).driver
        terminal_directory = tempfile.mkdtemp(dir=clis.home / "tmp")
        launch_plan = self.build_launch_plan(
            LaunchRequest(
                cwd=str(clis.project), terminal_directory=terminal_directory, env=clis.env, args=args
            )
        )
        for name, content in launch_plan.files.items():
            Path(terminal_directory, name).parent.mkdir(parents=True, exist_ok=True)
            Path(terminal_directory, name).write_text(content)
        super().__init__(
            [*self.driver.command, *launch_plan.args], clis.env | dict(launch_plan.env), clis.project, size
        )
        self.process = LocalProcess(self.child.pid, os.ttyname(self.slave), terminal_directory, clis.env)

    def build_launch_plan(self, request):
        return self.driver.build_launch_plan(request)

    def wait_for_composer(self, condition=lambda composer: True):
        return self.wait_until(
            lambda: (
                isinstance(state := self.driver.classify_screen(self.screen), Composer) and condition(state)
            )
        )

    def send(self, text):
        self.wait_for_composer(lambda composer: not composer.busy)
        self.write(self.driver.encode_paste(text))
        self.wait_for_composer(lambda composer: self.driver.is_text_displayed(composer, text))
        if self.driver.submit_delay_seconds:
            time.sleep(self.driver.submit_delay_seconds)  # no output marks its end
            self.wait_until(lambda: not self.process.is_runnable())
        self.write(b"\r")
