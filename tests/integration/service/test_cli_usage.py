"""CLI usability: the status summary, help, suggestions, completion and NO_COLOR."""

import subprocess

import pytest

from oko import __version__
from tests.support.pty_terminal import PtyTerminal


def test_bare_oko_prints_its_help_in_a_pipe_or_a_json_summary_and_starts_no_service(oko):
    assert oko.get_output() == oko.get_output("--help")
    assert "requires a terminal" in oko.run_expecting_error("ui", code=2)
    assert oko.get_json() == {"up": False, "agentsAreKept": False}
    assert not oko.state.exists()

    oko.start("idler")
    oko.start("asker", "--text", "ask: true")
    oko.wait_for_sign("asker", "waiting on a dialog")

    summary = oko.get_json()
    assert summary["states"] == {"dialog": 1, "idle": 1}
    assert [agent["name"] for agent in summary["attention"]] == ["asker"]
    oko.call("sessions.snooze", id="asker", seconds=600)
    assert oko.get_json()["attention"] == []
    oko.get_output("down")
    assert oko.get_json() == {"up": False, "agentsAreKept": True}


def test_version_and_help_are_printed(oko):
    assert oko.get_output("--version") == f"oko {__version__}\n"
    assert "oko sessions " in oko.get_output("--help")
    assert "oko sessions role clear" in oko.get_output("sessions", "role", "--help")
    assert "example:\n  oko sessions send " in oko.get_output("sessions", "send", "--help")
    for argv in ([], ["sessions"], ["sessions", "send"]):
        assert oko.get_output("help", *argv) == oko.get_output(*argv, "--help")


@pytest.mark.parametrize(
    ("arguments", "expected_suggestion"),
    [
        ("sesions agents", "sessions"),
        ("sessions atention", "attention"),
        ("Sessions", "sessions"),
        ("interrupt", "oko sessions interrupt"),
        ("sessions send a --text b --sumbit", "--submit"),
    ],
)
def test_a_misspelled_command_prints_a_suggestion(oko, arguments, expected_suggestion):
    assert oko.run_expecting_error(*arguments.split(), code=2).endswith(
        f"\nDid you mean {expected_suggestion}?\n"
    )


@pytest.mark.parametrize(
    ("arguments", "expected_completions"),
    [("ses", "sessions"), ("sessions role cl", "clear"), ("sessions send --ex", "--executors-of")],
)
def test_bash_completes_commands_and_flags(oko, arguments, expected_completions):
    script = f"""eval "$(oko completion bash)"
        COMP_WORDS=(oko {arguments}); COMP_CWORD={len(arguments.split())}; COMP_LINE="oko {arguments}"
        $(complete -p oko | grep -o '_shtab[a-z_]*'); echo "${{COMPREPLY[@]}}" """

    assert subprocess.check_output(["bash", "-c", script], env=oko.env, text=True).split() == [
        expected_completions
    ]


def test_no_color_disables_colour_on_a_terminal(oko):
    oko.start("a", "--text", "ask: true")
    oko.env["NO_COLOR"] = "1"
    for argv in (
        ("sessions", "agents"),
        ("sessions", "attention"),
        ("sessions", "messages", "a"),
        ("doctor",),
    ):
        with PtyTerminal.run_oko(oko, *argv) as window:
            window.wait_for_exit()
            assert window.screen.get_text()
            assert b"[38;5" not in window.screen.serialize_state()
