"""The default title is the first typed prompt, without text added by a harness or by Oko."""

import pytest

from tests.support.transcripts.readers import save_and_read_activity
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter, OmpWriter, PiWriter


def format_command(name, arguments):
    return (
        f"<command-message>{name}</command-message>\n<command-name>/{name}</command-name>\n"
        f"<command-args>{arguments}</command-args>"
    )


@pytest.mark.parametrize("origin", [None, {"kind": "human"}])
def test_a_claude_command_is_a_title_only_when_starting_a_turn(tmp_path, origin):
    claude = ClaudeWriter(tmp_path).add_user_record(format_command("model", "large"))
    claude.add_user_record("<local-command-stdout>Model set</local-command-stdout>").finish_background(
        "t"
    ).add_answer("noted")
    claude.add_user_record(format_command("review", "the lexer"), origin=origin).add_user_record(
        "Its body.", isMeta=True
    )

    assert (
        save_and_read_activity(claude.add_answer("Continue?").add_user_message("yes")).title
        == "/review the lexer"
    )


@pytest.mark.parametrize(
    ("writer_class", "recorded_text", "expected"),
    [
        (
            CodexWriter,
            "# Context from my IDE setup:\n\na.py\n\n## My request for Codex:\nSort it\n",
            "Sort it",
        ),
        (
            CodexWriter,
            "# Files mentioned by the user:\n\na.py\n\n## My request for Codex:\nSort it",
            "Sort it",
        ),
        (PiWriter, '<skill name="lint" location="/s">\nIts body.\n</skill>\n\na.py', "/skill:lint a.py"),
        (PiWriter, '<file name="/a.py">\nx = 1\n</file>\nExplain it', "Explain it"),
    ],
)
def test_context_before_the_prompt_is_not_in_the_title(tmp_path, writer_class, recorded_text, expected):
    assert save_and_read_activity(writer_class(tmp_path).add_user_message(recorded_text)).title == expected


def test_an_omp_skill_is_a_title_only_when_invoked_by_the_user(tmp_path):
    omp = OmpWriter(tmp_path)
    for attribution in ("agent", "user"):
        details = {"name": "lint", "args": f"for the {attribution}"}
        omp.record(
            "custom_message",
            customType="skill-prompt",
            content="Body.",
            attribution=attribution,
            details=details,
        )
    activity = save_and_read_activity(omp)

    assert (activity.title, activity.turn_open) == ("/skill:lint for the user", True)
