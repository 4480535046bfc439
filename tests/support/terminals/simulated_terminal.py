"""A real `ScreenMonitor` and `Channel` on a simulated PTY, for tests on a mock clock."""

import copy
import math
import time
from contextlib import nullcontext
from types import SimpleNamespace

import trio

from oko.actors.runtime import ConditionSignal
from oko.actors.terminals.channel import Channel
from oko.actors.terminals.screen_monitor import BindingState, ScreenMonitor
from oko.harness import get_harness


class SimulatedTerminal(nullcontext):
    """Serves as the `PtyStream`. The test sets what the driver would read from the screen."""

    def __init__(self, directory, harness, screen_state, *, has_channel=False, has_prompted=True):
        super().__init__()
        self.closed, self.is_runnable = False, False
        self.pressed_keys, self.last_input_at = [], -math.inf
        self.activity_signal = ConditionSignal()
        self.screen = SimpleNamespace(
            status=None, is_mid_frame=False, has_kitty_keyboard=False, cursor=(0, 0), get_text=str
        )
        self.draw_screen(screen_state)
        self.activity = SimpleNamespace(turn_open=False, last_at=math.inf, running=())

        driver = copy.copy(get_harness(harness).driver)
        driver.classify_screen = lambda _screen: self._screen_state
        launch = SimpleNamespace(
            id="t1",
            name="a",
            session="s",
            started_at=time.time(),
            was_bound=has_prompted,
            has_channel=has_channel,
        )
        self.channel = Channel(driver.channel, launch, directory, bool, self.activity_signal.notify_all)
        process = SimpleNamespace(terminal_directory=directory, is_runnable=lambda: self.is_runnable)
        jobs = SimpleNamespace(is_session_hidden=lambda: False)
        self.monitor = ScreenMonitor(
            BindingState(launch), self, self.channel, driver, process, jobs, {"s": self.activity}, print
        )

    def draw_screen(self, screen_state):
        self._screen_state, self.screen.lines, self.output_at = screen_state, [""], trio.current_time()
        self.activity_signal.notify_all()

    def press_keys(self, keys):
        self.pressed_keys.append(keys)
        self.last_input_at = trio.current_time()

    def drain_output(self):
        pass

    def is_input_consumed(self):
        return True
