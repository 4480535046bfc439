"""A text that a CLI would alter is not typed."""

import pytest

from oko.actors.terminals.delivery_router import UntypeableText, require_typeable_text
from oko.core.delivery.state import OutgoingMessage
from oko.harness import get_harness


def find_refusal(harness, text, **fields):
    message = OutgoingMessage(id="M1", text=text, fingerprint="", session=None, submit=True, **fields)
    try:
        require_typeable_text(get_harness(harness).driver, harness, message)
    except UntypeableText as refusal:
        return str(refusal)
    return None


@pytest.mark.parametrize(
    ("harness", "text", "expected_reason"),
    [
        ("claude", "all:\n\tmake", "the tab after 'all:\\n'"),
        ("pi", "a\tb", "the tab after 'a'"),
        ("claude", "a\u00adb", "U+00AD after 'a'"),
        ("claude", "a\u200db", "U+200D"),
        ("claude", "\u2713\ufe0f", "U+FE0F"),  # a symbol that is no emoji
        ("claude", "\u26a0\ufe0f a\ufe0f", "U+FE0F after '\u26a0\ufe0f a'"),
    ],
)
def test_the_refusal_names_the_character_and_its_position(harness, text, expected_reason):
    assert expected_reason in find_refusal(harness, text)
    assert find_refusal(harness, text, is_automatic=True) is None


@pytest.mark.parametrize(
    ("harness", "text"),
    [
        ("claude", "\u26a0\ufe0f \U0001f468\u200d\U0001f469 \u2764\ufe0f\u200d\U0001f525 \u06cc\u200c\u062e"),
        ("pi", "a\u00adb"),
        ("codex", "a\u00adb\tc"),
        ("omp", "a\u00adb\tc"),
    ],
)
def test_a_character_that_the_cli_preserves_is_typed(harness, text):
    assert find_refusal(harness, text) is None
