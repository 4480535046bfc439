"""A real CLI in a plain PTY, started as a user would. Oko does not manage it."""

import select
import time
import uuid
from contextlib import suppress

import psutil

from oko.core.screen_state import Dialog, DialogKind
from oko.harness.driver import LaunchPlan
from tests.support.harness.driven_cli import DrivenCli
from tests.support.oko import end

RETURN_KEY, ESCAPE_KEY, DOWN_KEY = b"\r", b"\x1b", b"\x1b[B"
KEY_RETRY_SECONDS = 1.0
LAUNCH_ID_VARIABLE = "TEST_LAUNCH_ID"


class ExternalCli(DrivenCli):
    def __init__(self, clis, harness, prompt=None, *, asks_permission=True, args=()):
        self._profile, self._launch_id = clis.get_profile(harness), uuid.uuid4().hex
        arguments = [*self._profile.external_arguments, *clis.get_arguments(harness, asks_permission), *args]
        super().__init__(
            clis, harness, arguments + (self._profile.get_prompt_arguments(prompt) if prompt else [])
        )

    def build_launch_plan(self, request):
        return LaunchPlan(request.args, {LAUNCH_ID_VARIABLE: self._launch_id})

    def __exit__(self, *exception):
        self.kill()
        super().__exit__(*exception)

    def send(self, text):
        super().send(text)
        if self._profile.drops_return_after_denial or self.driver.submit_delay_seconds:
            self.press_until(RETURN_KEY, self._has_submitted, delay_seconds=KEY_RETRY_SECONDS)

    def _has_submitted(self):
        state = self.driver.classify_screen(self.screen)
        if isinstance(state, Dialog):
            return state.kind is not DialogKind.UNKNOWN  # a half-drawn screen may still have the draft
        return not getattr(state, "draft", "")

    def shows_permission_dialog(self):
        return self._profile.permission_prompt in self.screen.get_text()

    def press_until(self, key, condition, delay_seconds=0.0):
        """A dialog may drop a key that arrives just after it opened, so `key` is repeated."""
        retry_at = time.monotonic() + delay_seconds

        def press_if_due():
            nonlocal retry_at
            if result := condition():
                return result
            if select.select([self.slave], [], [], 0)[0]:  # unread; two Esc in one read would open a menu
                retry_at = time.monotonic() + KEY_RETRY_SECONDS
            elif time.monotonic() >= retry_at and not self.process.is_runnable():  # it may lag its input
                retry_at = time.monotonic() + KEY_RETRY_SECONDS
                self.write(key)
            return None

        return self.wait_until(press_if_due)

    def answer_permission_dialog(self, key):
        self.wait_until(self.shows_permission_dialog)
        self.press_until(key, lambda: not self.shows_permission_dialog())

    def kill(self):
        """Also kills OMP's worker daemon, which detaches from the process tree and writes to the home."""
        while pids := self._list_launched_pids():
            for pid in pids:
                with suppress(psutil.NoSuchProcess, ProcessLookupError):
                    end(pid)
        self.child.kill()  # in case its environment cannot be read
        self.child.wait()

    def _list_launched_pids(self):
        return [
            process.pid
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(LAUNCH_ID_VARIABLE) == self._launch_id
        ]


def get_states(oko):
    return [session["state"] for session in oko.get_json("sessions", "agents")["sessions"]]


def get_signs(oko):
    agents = oko.get_json("sessions", "attention")["agents"]
    return {sign["sign"]: sign for agent in agents for sign in agent["signs"]}
