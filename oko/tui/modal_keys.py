"""The fixed keys of the modals. A modal closes before its callback runs, which may open another."""

from collections.abc import Callable

from oko.tui.model.fleet import get_label
from oko.tui.model.modals import Confirmation, Help, MatchViewer, Picker, Prompt, Scroll, TrustReview
from oko.tui.model.state import UiState

_CLOSE_KEYS = ("escape", "ctrl+c")
_PICKER_STEPS = {"down": 1, "ctrl+n": 1, "tab": 1, "up": -1, "ctrl+p": -1, "pagedown": 10, "pageup": -10}


def handle_modal_key(state: UiState, key: str, attach_or_resume: Callable[[str, str], None]) -> None:
    match modal := state.modal:
        case Prompt() if key == "enter" or key in _CLOSE_KEYS:
            state.modal = None
            (modal.on_submit if key == "enter" else modal.on_cancel)(modal.editor.text)
        case Picker() if key == "enter":
            select_choice(state, modal.index)
        case Picker() if key in _PICKER_STEPS:
            modal.index = max(0, min(len(modal.list_matches()) - 1, modal.index + _PICKER_STEPS[key]))
        case Prompt() | Picker() if key not in _CLOSE_KEYS:
            modal.editor.apply_key(key)
            _report_text_change(modal)
        case Confirmation() if key == "y":
            state.modal = None
            modal.on_confirm()
        case Help() | MatchViewer() | TrustReview() if _apply_scroll_key(modal.scroll, key):
            pass
        case TrustReview():
            if key != "y" or (modal.is_armed and modal.is_complete):
                state.modal = None
                modal.on_close(key == "y")
        case MatchViewer() if key == "enter":
            state.modal = None
            attach_or_resume(modal.match["session"], get_label(modal.match))
        case MatchViewer():
            state.modal = modal.picker if key in (*_CLOSE_KEYS, "q") else modal
        case _:
            state.modal = None


def paste_text(state: UiState, text: str) -> None:
    """A paste is only ever text: without a prompt it is ignored."""
    if isinstance(state.modal, Prompt | Picker):
        state.modal.editor.insert_text(text)
        _report_text_change(state.modal)


def select_choice(state: UiState, index: int) -> None:
    if isinstance(state.modal, Picker) and (choices := state.modal.list_matches()[index:]):
        state.modal = None
        choices[0].on_choose()


def _report_text_change(modal: Prompt | Picker) -> None:
    if isinstance(modal, Picker):
        modal.index = 0
    if modal.on_change:
        modal.on_change(modal.editor.text)


def _apply_scroll_key(scroll: Scroll, key: str) -> bool:
    if key in ("space", "pagedown", "b", "pageup"):
        scroll.scroll_pages(1 if key in ("space", "pagedown") else -1)
    elif key in ("j", "down", "k", "up"):
        scroll.scroll_lines(1 if key in ("j", "down") else -1)
    else:
        return False
    return True
