"""Input files in the encodings that Notepad and PowerShell write."""

import subprocess

import pytest


def write_utf_16(path, text):
    path.write_text(text, encoding="utf-16", newline="\r\n")
    return path


def test_a_utf_16_configuration_is_applied(oko):
    write_utf_16(oko.write("config.toml", ""), '\n[harness.demo]\ncommand = ["żółć-agent"]\n\n')

    assert "żółć-agent" in oko.run_expecting_error("sessions", "start", "--harness", "demo")


def test_a_utf_16_message_on_stdin_is_delivered(oko):
    agent = oko.start("a")

    with write_utf_16(oko.project / "brief.txt", "Zażółć\ngęślą\n").open("rb") as file:
        oko.get_output("sessions", "send", "a", "--submit", "--text", "-", stdin=file)

    assert oko.read_demo_texts(agent["session"]) == ["Zażółć\ngęślą"]


def test_a_utf_16_compiler_log_is_parsed(oko):
    log = write_utf_16(oko.project / "build.log", "a.c:1:1: error: expected ';'\n")
    subprocess.run(["git", "init", "-q"], cwd=oko.project, env=oko.env, check=True)

    assert oko.get_json("scorecard", "charge", "--repo", ".", "--errors", log)["errors"] == 1


@pytest.mark.parametrize(
    ("path", "encoding", "command"),
    [
        (".oko/model.json", "cp1252", "model show"),
        (".oko/declarations/attention.json", "cp1252", "work progress"),
        (".claude/settings.json", "utf-16", "hooks install --harness claude"),
    ],
)
def test_an_unsupported_encoding_is_reported(oko, path, encoding, command):
    (oko.home / path).parent.mkdir(mode=0o700, parents=True)
    (oko.home / path).write_text('{"name": "café"}', encoding=encoding)

    assert "it is not saved as UTF-8" in oko.run_expecting_error(*command.split())
