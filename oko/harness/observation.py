"""Derives an agent's screen state from its channel, OSC 7501 status and screen, in that priority order."""

from attrs import evolve, frozen

from oko.core.program_status import ProgramStatus
from oko.core.screen_state import Composer, Dialog, DialogKind, ScreenState, StartupScreen
from oko.harness.channel import ChannelState

REDRAW_SECONDS = 0.4  # for a partially drawn screen to become recognisable
_SLOW_DRAW_SECONDS = 5.0  # the same while a CLI starts, or is in the middle of a frame
_DIALOG_LAG_SECONDS = 2.0  # by which the channel, the status and the screen can disagree about a dialog

_UNREADABLE_DIALOG_TEXT = "The agent waits for a person, at a prompt that Oko cannot read."
_HIDDEN_SESSION_TEXT = "Its terminal shows the list of background sessions, or another session than its own."


@frozen
class Observation:
    screen_state: ScreenState
    settle_seconds: float = 0.0  # `screen_state` is valid only after it has been stable this long


def observe_agent(
    screen: ScreenState,
    status: ProgramStatus | None,
    channel: ChannelState | None,
    report_timeout_seconds: float,
) -> Observation:
    """`report_timeout_seconds` is how long a connected channel and `screen` may disagree about a dialog."""
    if channel is None:
        return observe_screen(screen, status)
    if channel.dialog:
        return _observe_dialog(channel.dialog, screen, report_timeout_seconds)
    if isinstance(screen, StartupScreen):
        return Observation(screen)
    if isinstance(screen, Dialog) and screen.follows_turn:
        if channel.plan is None:
            return Observation(screen, _DIALOG_LAG_SECONDS)
        return Observation(evolve(screen, text=f"Implement this plan?\n{channel.plan.strip()}"))
    if status.is_blocked if status else isinstance(screen, Dialog) and screen.kind.blocks_turn:
        # The channel has just closed this dialog, is about to report it, or does not know its kind.
        return Observation(observe_screen(screen, status).screen_state, report_timeout_seconds)
    if isinstance(screen, Dialog) and screen.kind in (DialogKind.MENU, DialogKind.STARTUP):
        return Observation(screen)
    is_busy = channel.busy or bool(channel.pending)
    if isinstance(screen, Composer):
        return Observation(evolve(screen, busy=is_busy))
    return Observation(Composer(busy=is_busy, is_visible=False), REDRAW_SECONDS)


def adjust_for_transients(
    observation: Observation,
    channel: ChannelState | None,
    *,
    is_mid_frame: bool,
    has_prompted: bool,
    is_connecting: bool,
) -> Observation | None:
    """Accounts for a partially drawn frame and a starting CLI. None if no screen state is valid yet."""
    screen_state, settle_seconds = observation.screen_state, observation.settle_seconds
    if isinstance(screen_state, Dialog) and screen_state.channel_decisions and not settle_seconds:
        return observation  # it does not depend on the screen
    if is_mid_frame and not has_prompted and not isinstance(screen_state, Composer):
        return Observation(StartupScreen())  # with many CLIs starting, one frame can take any time
    if is_mid_frame or (settle_seconds and not has_prompted and not channel):
        return Observation(screen_state, _SLOW_DRAW_SECONDS)
    if isinstance(screen_state, Dialog) and has_prompted and is_connecting:
        return None  # the channel is about to report the request
    return observation


def observe_hidden_session(channel: ChannelState | None) -> Observation:
    """The screen and the status belong to another session or view, so no key may be pressed."""
    if channel is None:
        return Observation(Dialog(DialogKind.MENU, _HIDDEN_SESSION_TEXT), _DIALOG_LAG_SECONDS)
    if channel.dialog:
        return _observe_dialog(channel.dialog, StartupScreen(), REDRAW_SECONDS)
    return Observation(Composer(busy=channel.busy or bool(channel.pending), is_visible=False))


def observe_screen(screen: ScreenState, status: ProgramStatus | None) -> Observation:
    if isinstance(screen, Dialog) and screen.kind is DialogKind.UNKNOWN:
        return Observation(screen, REDRAW_SECONDS)
    if not (isinstance(screen, Composer) and status):
        return Observation(screen)
    if status.is_blocked:
        kind = DialogKind.PERMISSION if status.kind == "permission" else DialogKind.QUESTION
        return Observation(Dialog(kind, _UNREADABLE_DIALOG_TEXT), _DIALOG_LAG_SECONDS)
    return Observation(evolve(screen, busy=screen.busy or status.is_working))


def _observe_dialog(dialog: Dialog, screen: ScreenState, lag_timeout_seconds: float) -> Observation:
    """Completes the channel's `dialog` from `screen`, which may lag it by `lag_timeout_seconds`."""
    if dialog.channel_decisions and dialog.text:
        return Observation(dialog)
    if not isinstance(screen, Dialog):
        settle_seconds = lag_timeout_seconds if dialog.kind.blocks_turn else REDRAW_SECONDS
        return Observation(evolve(dialog, text=dialog.text or _UNREADABLE_DIALOG_TEXT), settle_seconds)
    text = dialog.text if dialog.is_complete else max(screen.text, dialog.text, key=len)
    if screen.kind is DialogKind.UNKNOWN:
        return Observation(evolve(dialog, text=text), REDRAW_SECONDS)
    # A CLI reports that it is waiting before it reports the request, above all after a reconnect.
    lag_seconds = lag_timeout_seconds if dialog.request_id is None and dialog.kind.blocks_turn else 0.0
    dialog = evolve(dialog, text=text, allow=screen.allow, deny=screen.deny)
    if screen.accepts_answers and not dialog.channel_decisions:
        dialog = evolve(dialog, questions=screen.questions, accepts_answers=True)
    return Observation(dialog, lag_seconds)
