"""The grouping and the width of the help."""

import shlex

import pytest

from oko.cli.command_registry import format_group_help, list_commands
from oko.cli.help_pages import COMMON_HEADING, FALLBACK_HEADING, NAMESPACE_SUMMARIES, format_help_page


@pytest.mark.parametrize("namespace", [[], ["sessions"]])
def test_each_command_is_in_one_group(namespace):
    page = format_group_help([*namespace, "--help"])
    rows = [line.split() for line in page.splitlines() if line.startswith("  oko ")]
    commands = [command for command in list_commands() if command.words[: len(namespace)] == namespace]

    assert FALLBACK_HEADING not in page, "add the new command to HELP_GROUPS"
    assert {row[len(namespace) + 1] for row in rows} == {
        command.words[len(namespace)] for command in commands
    }
    assert len(rows) == len(commands if namespace else {command.words[0] for command in commands})


def test_every_help_page_fits_80_columns():
    prefixes = {tuple(command.words[:length]) for command in list_commands() for length in range(4)}
    help_pages = [format_group_help(["help", *prefix]) for prefix in prefixes]

    assert [line for page in help_pages for line in page.splitlines() if len(line) > 80] == []


def test_a_wrapped_example_is_the_same_command():
    for command in list_commands():
        example = command.format_help().partition("example:\n")[2]
        assert shlex.split(example.replace("\\\n", "")) == shlex.split(command.example)


def test_each_namespace_has_a_summary():
    words = [command.words for command in list_commands()]

    assert NAMESPACE_SUMMARIES.keys() == {first_word for first_word, *_ in words if [first_word] not in words}


def test_the_common_commands_are_listed_first_and_only_if_they_exist():
    commands = [command for command in list_commands() if command.words[0] in ("ask", "doctor")]

    common_group, other_group = format_help_page([], commands).split("\n\n")[2:-1]

    assert [line.split("  ")[1] for line in common_group.splitlines()[1:]] == ["oko ask NAME TEXT"]
    assert common_group.startswith(COMMON_HEADING)
    assert "oko doctor" in other_group
