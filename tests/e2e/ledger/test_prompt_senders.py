"""A prompt is attributed to the operator only with evidence that a person typed it."""

import subprocess

import pytest

from tests.support.external_cli import RETURN_KEY, ExternalCli
from tests.support.ledger.ledgers import RULE_TEXT
from tests.support.ledger.prompt_senders import list_senders
from tests.support.pty_terminal import PtyTerminal
from tests.support.real_clis import needs_real_clis


def get_session_id(clis, harness):
    (transcript,) = clis.list_transcripts(harness)
    return transcript.stem[-36:]


def continue_headless(clis, harness):
    clis.end_daemons()  # OMP's may still hold a lease on the session of a killed process
    session_option = "--resume" if harness == "omp" else "--session"
    command = [
        harness,
        session_option,
        get_session_id(clis, harness),
        "-p",
        *clis.get_arguments(harness),
        "Never test.",
    ]
    subprocess.run(command, env=clis.env, cwd=clis.project, input=b"", check=True, capture_output=True)


@needs_real_clis
@pytest.mark.parametrize(
    ("harness", "has_hook", "expected"),
    [
        ("pi", False, [None, None]),
        ("pi", True, ["operator", "program"]),
        ("omp", False, ["operator", None]),
        ("omp", True, ["operator", "program"]),
    ],
)
def test_typed_and_headless_prompts_in_one_session_have_different_senders(
    oko, clis, harness, has_hook, expected
):
    if has_hook:
        oko.get_output("hooks", "install", "--harness", harness)
    with ExternalCli(clis, harness, asks_permission=False) as window:
        window.wait_until(lambda: window.screen.title and "scripted" in window.screen.get_text())
        window.write(RULE_TEXT.encode())
        window.wait_until_displayed(RULE_TEXT)
        window.press_until(  # a starting CLI can drop Return
            RETURN_KEY,
            lambda: any(b'"assistant"' in path.read_bytes() for path in clis.list_transcripts(harness)),
        )
    continue_headless(clis, harness)

    assert list_senders(oko, get_session_id(clis, harness)) == expected
    assert oko.get_json("tasks", "sweep", "--all")["stored"] == expected.count("operator")


@needs_real_clis
def test_a_prompt_typed_in_a_broker_terminal_needs_no_hook(oko, clis, model):
    session = oko.start("lead", harness="pi")["session"]
    with PtyTerminal.run_oko(oko, "sessions", "attach", "lead") as window:
        window.wait_until_displayed("scripted")
        window.write(RULE_TEXT.encode())
        window.wait_until_displayed(RULE_TEXT)
        window.write(b"\r")
        window.wait_until(lambda: clis.read_operator_texts("pi"))
    oko.get_output("sessions", "end", "lead")
    continue_headless(clis, "pi")

    assert list_senders(oko, session) == ["operator", None]
