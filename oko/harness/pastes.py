"""How the CLIs process pasted text, and how it is recognised in their composer."""

import re
import unicodedata

from oko.core.screen_state import Composer

# Codex, OMP and pi collapse a longer paste into a short marker, and expand it on Return.
MAX_INLINE_PASTE_LENGTH = 1000
IMAGE_SUFFIX_PATTERN = r"(?:png|jpe?g|gif|webp|bmp|tiff?|heic|svg)\b"

_TRAILING_IMAGE_SUFFIX = re.compile(rf"\.{IMAGE_SUFFIX_PATTERN}['\"]?$", re.IGNORECASE)
_AMBIGUOUS_WIDTH_CATEGORIES = frozenset({"Mn", "Mc", "Me", "Cf", "Zl", "Zp"})
# Terminals and CLIs disagree on the width of emoji, which may be overwritten or truncated.
_UNRELIABLE_CHARACTERS = re.compile(r"[^\w!-~]+")
_MIN_SCROLLING_COMPOSER_ROWS = 3


def has_image_suffix(text: str) -> bool:
    """If such a `text` is the entire paste, the CLI may replace it with the image."""
    return bool(_TRAILING_IMAGE_SUFFIX.search(text.rstrip()[-8:]))


def pad_if_width_ambiguous(pasted_text: str) -> str:
    """Pads `pasted_text` until the CLI collapses it, if ambiguous glyph widths may corrupt the composer."""
    if pasted_text.isascii() or len(pasted_text) > MAX_INLINE_PASTE_LENGTH:
        return pasted_text
    is_ambiguous = not _AMBIGUOUS_WIDTH_CATEGORIES.isdisjoint(map(unicodedata.category, pasted_text))
    return pasted_text.ljust(MAX_INLINE_PASTE_LENGTH + 1) if is_ambiguous else pasted_text


def count_utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def is_text_displayed(composer: Composer, text: str) -> bool:
    """The cursor is before the end of `text` if the CLI and the terminal disagree on a glyph's width."""
    draft = composer.draft
    return _matches_draft(draft, text) or _matches_draft(draft + composer.trailing_text, text)


def _matches_draft(draft: str, text: str) -> bool:
    """Whether `draft`, ignoring wrapping, is all of `text`, or its suffix if the composer has scrolled."""
    if not draft.strip():
        return False
    if draft.count("\n") + 1 < _MIN_SCROLLING_COMPOSER_ROWS:
        return _strip_unreliable_characters(text) == _strip_unreliable_characters(draft)
    return _strip_unreliable_characters(text).endswith(_strip_unreliable_characters(draft))


def _strip_unreliable_characters(text: str) -> str:
    return _UNRELIABLE_CHARACTERS.sub("", unicodedata.normalize("NFC", text))
