"""What takes the keys in place of the list. Each modal holds the target that it was opened for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from oko.tui.model.editor import Editor
from oko.tui.model.fleet import Json


def _ignore_text(text: str) -> None:
    pass


@dataclass
class Prompt:
    label: str
    on_submit: Callable[[str], object]
    editor: Editor = field(default_factory=Editor)
    on_cancel: Callable[[str], object] = _ignore_text
    on_change: Callable[[str], object] = _ignore_text


@dataclass
class Confirmation:
    question: str
    on_confirm: Callable[[], object]


class Choice(NamedTuple):
    label: str
    detail: str
    on_choose: Callable[[], object]


@dataclass
class Picker:
    label: str
    choices: list[Choice]
    on_change: Callable[[str], object] | None = None  # replaces the local filtering of `choices`
    editor: Editor = field(default_factory=Editor)
    index: int = 0
    empty_text: str = "Nothing matches."

    def list_matches(self) -> list[Choice]:
        """A choice whose `detail` ends with the typed word is first: `end` precedes "Reply, or send"."""
        words = [] if self.on_change else self.editor.text.casefold().split()
        matches = (
            choice
            for choice in self.choices
            if all(word in f"{choice.label} {choice.detail}".casefold() for word in words)
        )
        return sorted(
            matches, key=lambda choice: bool(words) and choice.detail.casefold().split()[-1:] != words
        )


@dataclass
class Scroll:
    """A position in wrapped text. The view sets the sizes, and resolves an `offset` of None."""

    offset: int | None = None
    height: int = 1
    line_count: int = 0

    def scroll_lines(self, count: int) -> None:
        last_offset = max(0, self.line_count - self.height)
        self.offset = max(0, min(last_offset, (last_offset if self.offset is None else self.offset) + count))

    def scroll_pages(self, count: int) -> None:
        self.scroll_lines(count * max(1, self.height - 1))


@dataclass
class Help:
    scroll: Scroll = field(default_factory=lambda: Scroll(0))


@dataclass
class MatchViewer:
    """A search match in its transcript."""

    match: Json
    entries: list[Json]
    picker: Picker  # to which Escape returns
    scroll: Scroll = field(default_factory=Scroll)


@dataclass
class TrustReview:
    """The commands of a `.oko.toml`. It may open by itself, so `y` works only after a delay."""

    text: str
    on_close: Callable[[bool], object]  # receives whether the user approved
    scroll: Scroll = field(default_factory=lambda: Scroll(0))
    seen_line_count: int = 0
    is_armed: bool = False

    @property
    def is_complete(self) -> bool:
        """Whether every line has been displayed."""
        return self.seen_line_count >= self.scroll.line_count > 0


type Modal = Prompt | Confirmation | Picker | Help | MatchViewer | TrustReview
