"""Quoting keeps any argument unchanged in every supported shell."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from oko.core.shell import format_command
from tests.support.shells import SHELL_NAMES, SPECIAL_VALUES, parse_in_shell

ARGUMENT_STRATEGY = st.text(
    st.sampled_from("\\'\"`$;#&|<>(){}[]*?!~=%^,:@-+ \t\na")
    | st.characters(codec="utf-8", exclude_characters="\0"),
    max_size=12,
)


@pytest.mark.parametrize("shell", SHELL_NAMES)
@settings(max_examples=15)
@given(arguments=st.lists(ARGUMENT_STRATEGY, min_size=20, max_size=40))
@example(arguments=[*SPECIAL_VALUES, ""])
def test_arguments_survive_a_round_trip(shell, arguments):
    assert parse_in_shell(shell, format_command(arguments)) == arguments
