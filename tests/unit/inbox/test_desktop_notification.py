"""The command that shows a notification."""

import pytest

from oko.io.system.desktop_notification import build_notification_command

NOTIFICATION_TEXT = '-u <b>"&\\n" & do shell script "id"'


@pytest.fixture
def env(tmp_path):
    for program in ("notify-send", "osascript"):
        (tmp_path / program).touch(0o700)
    return {"PATH": str(tmp_path)}


def test_notify_send_receives_neither_options_nor_markup(env):
    argv = build_notification_command("-t", NOTIFICATION_TEXT, env | {"DISPLAY": ":0"}, "linux")

    assert argv[-3:] == ["--", "-t", '-u &lt;b&gt;"&amp;\\\\n" &amp; do shell script "id"']


def test_osascript_receives_the_text_as_an_argument(env):
    _, _, script, *arguments = build_notification_command("-t", NOTIFICATION_TEXT, env, "darwin")

    assert arguments == ["--", "-t", NOTIFICATION_TEXT]
    assert "shell" not in script


def test_there_is_no_notification_command_without_a_desktop_or_the_program(env, tmp_path):
    assert build_notification_command("a", "b", env, "linux") is None
    assert (
        build_notification_command("a", "b", {"PATH": str(tmp_path / "none"), "DISPLAY": ":0"}, "linux")
        is None
    )
