"""The driver of a plain program: any command, whose screen and files Oko cannot interpret."""

from collections.abc import Sequence

from oko.core.keys import RETURN_KEY
from oko.core.program_summary import COMMAND_HARNESS
from oko.core.screen_state import Composer, ScreenState
from oko.harness import get_harness
from oko.harness.driver import AgentProcess, Binding, Driver, LaunchPlan, LaunchRequest, ScreenView


class ProgramDriver(Driver):
    command = ()
    install_hint = "install it, or correct its command"
    steer_key = RETURN_KEY

    def build_launch_plan(self, request: LaunchRequest) -> LaunchPlan:
        return LaunchPlan(request.args)

    def split_prompt(self, args: Sequence[str]) -> tuple[list[str], list[str]]:
        """A restart repeats every argument, since none is known to be a first message."""
        return list(args), []

    def find_binding(self, process: AgentProcess) -> Binding | None:
        return None

    def classify_screen(self, screen: ScreenView) -> ScreenState:
        return Composer()

    def is_text_displayed(self, composer: Composer, text: str) -> bool:
        """The screen is not read, so any draft may be `text`. The caller knows who typed it."""
        return bool(composer.draft)


def get_driver(harness: str) -> Driver:
    """`harness` is a built-in one, or `COMMAND_HARNESS`."""
    return ProgramDriver() if harness == COMMAND_HARNESS else get_harness(harness).driver
