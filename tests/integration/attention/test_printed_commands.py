"""A printed command passes a value from an agent or a file name as one argument."""

import json
import re
import subprocess

import pytest

from tests.support.paths import REPOSITORY_ROOT
from tests.support.shells import SHELL_NAMES, SPECIAL_VALUES, parse_in_shell, run_in_shell
from tests.support.transcripts.writers import WRITER_CLASSES


def test_a_defect_title_remains_one_argument_of_its_action_in_fish(oko):
    session = oko.start_team("ex")["ex"]["session"]
    title = "x\\' ; true ; #"
    oko.get_output("defects", "record", "--title", title)
    oko.get_output("defects", "assign", "D1", "--owner", "ex")
    command = oko.wait_for_sign("ex", "stopped with open work")["command"]

    run_in_shell("fish", command, env=oko.env, cwd=oko.project)

    assert oko.read_demo_texts(session)[-1].endswith(f"Continue with D1: {title}")


@pytest.mark.parametrize("session", ["a; touch injected", "--all"])
def test_a_transcript_file_name_remains_one_argument(oko, session):
    writer_class = next(cls for cls in WRITER_CLASSES if cls.harness == "claude")
    writer_class(oko.home, session, cwd="/missing").add_user_message("Fix it.").add_answer("Done.").save()
    refusal = oko.run_expecting_error("sessions", "screen", "--", session)
    (command,) = re.findall("`(oko sessions resume .*?)`", refusal)

    result = subprocess.run(
        ["fish", "-c", command], env=oko.env, cwd=oko.project, capture_output=True, text=True, check=False
    )

    assert f"session {session} worked in /missing" in result.stderr
    assert not (oko.project / "injected").exists()


def test_the_dashboard_quotes_a_session_id_for_every_shell():
    module_url = (REPOSITORY_ROOT / "dashboard/src/lib/format.ts").as_uri()
    script = (
        f"import {{ quoteIdentifier }} from {json.dumps(module_url)};"
        f"console.log({json.dumps([*SPECIAL_VALUES, '--all'])}.map(quoteIdentifier).join(' '))"
    )
    quoted_arguments = subprocess.check_output(["node", "-e", script], text=True)

    for shell in SHELL_NAMES:
        assert parse_in_shell(shell, quoted_arguments) == [*SPECIAL_VALUES, " --all"]
