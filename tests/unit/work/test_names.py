import pytest
from hypothesis import given, strategies

from oko.core.terminals import validate_name
from oko.core.work.names import derive_attempt_names, derive_name, select_port, validate_worktree_name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Fix the parser", "parser"),
        ("Please add rate limiting to the login API. Use Redis.", "rate-limiting-login"),
        ("Refactor src/db.py\nand more", "refactor-src-db"),
        ("Répare le café", "repare-le-cafe"),
        ("Fix it", "fix"),
        ("--force; $(rm -rf /)", "force-rm-rf"),
        ("修复解析器", "task"),
    ],
)
def test_a_name_is_the_first_significant_words(text, expected):
    assert derive_name(text) == expected


@given(strategies.text())
def test_any_text_produces_a_valid_name_for_an_agent_and_a_worktree(text):
    for name in derive_attempt_names(derive_name(text), ["claude", "claude"]):
        validate_name(name)
        validate_worktree_name(name)
        assert name.isascii()


def test_a_port_is_stable_and_its_block_is_not_shared():
    port = select_port("/repo/.worktrees/a", ())

    assert select_port("/repo/.worktrees/a", {port + 10}) == port
    assert abs(select_port("/repo/.worktrees/a", {port}) - port) >= 10
