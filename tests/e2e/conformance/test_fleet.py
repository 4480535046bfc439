"""Every real CLI at once."""

import json
import shutil

import pytest

from tests.support.real_clis import HARNESS_NAMES, needs_real_clis
from tests.support.service.timeouts import set_timeouts

pytestmark = pytest.mark.timeout(600)

LONG_TEXT = "\n".join(
    f"{number:03} " + "the quick brown fox jumps over żółć; " * 3 + "x" * 20 for number in range(150)
)


@needs_real_clis
@pytest.mark.npm_build
def test_one_send_reaches_every_cli_once_also_after_kills_and_lost_files(oko, clis):
    assert len(LONG_TEXT.encode()) > 20_000
    oko.start("lead", "--role", "supervisor")
    for harness in HARNESS_NAMES:
        oko.start(harness, "--supervisor", "lead", harness=harness)

    rows = send_to_executors(oko, "Fix the parser.") + send_to_executors(oko, LONG_TEXT)
    assert {row["delivery"] for row in rows} == {"submitted"}
    assert len(oko.get_json("instructions", "list")["instructions"]) == 2 * len(HARNESS_NAMES)

    kill_keeper_and_service(oko)
    send_to_executors(oko, "After the kills.")

    oko.kill()
    shutil.rmtree(oko.state / "terminals")
    set_timeouts(oko, channel_connect=5)  # without its files, a channel may not reconnect
    send_to_executors(oko, "Without the files.")

    for harness in HARNESS_NAMES:
        texts = [text.strip().partition("\n\n")[2] for text in clis.read_operator_texts(harness)]
        assert texts == ["Fix the parser.", LONG_TEXT, "After the kills.", "Without the files."], harness


def send_to_executors(oko, text):
    """Returns the send's rows, once each text is proved and each agent is idle."""
    arguments = ("--executors-of", "lead", "--defect", "new", "--submit", "--text", text)
    rows = oko.get_json("sessions", "send", *arguments)["sent"]
    assert sorted(row["name"] for row in rows) == sorted(HARNESS_NAMES)
    for row in rows:
        oko.wait_for_delivery(row["message"], "submitted")
    oko.get_output("sessions", "wait", *HARNESS_NAMES, "--until", "idle")
    return rows


def kill_keeper_and_service(oko):
    def list_identities():
        terminals = oko.get_json("sessions", "terminals")["terminals"]
        return [(terminal["id"], terminal["pid"], terminal["session"]) for terminal in terminals]

    identities, keeper_pid = list_identities(), oko.call("service.status")["keeper"]["pid"]
    oko.kill("keeper")
    oko.start("witness")  # this start requires the new keeper
    assert oko.call("service.status")["keeper"]["pid"] != keeper_pid
    oko.kill()

    assert list_identities()[:-1] == identities


@needs_real_clis
def test_doctor_finds_each_tested_version_and_probes_without_a_message(oko, clis, model):
    commands = {harness: [harness, *clis.get_arguments(harness)] for harness in HARNESS_NAMES}
    lines = (f"harness.{harness}.command = {json.dumps(command)}" for harness, command in commands.items())
    oko.write("config.toml", "\n".join(lines))
    clis.merge_settings({".claude/settings.json": {"disableAllHooks": True}})

    # It starts the CLIs one after another, which can exceed the timeout of `oko.run`.
    with oko.spawn("doctor", "--probe", "--json") as process:
        try:
            output, errors = process.communicate()
        finally:
            process.kill()

    assert "Traceback" not in errors
    checks = json.loads(output)["checks"]
    probe_statuses = {
        check["check"]: check["status"] for check in checks if check["detail"].startswith("probe: ")
    }
    assert probe_statuses == dict.fromkeys(HARNESS_NAMES, "ok") | {"claude": "problem"}
    version_checks = [check for check in checks if "; this version is " in check["detail"]]
    assert {check["check"]: check["status"] for check in version_checks} == dict.fromkeys(HARNESS_NAMES, "ok")
    for check in version_checks:
        assert any(word.count(".") >= 2 for word in check["detail"].partition(" at ")[0].split())
    assert (process.returncode, model.requests) == (1, [])
    assert {terminal["state"] for terminal in oko.get_json("sessions", "terminals")["terminals"]} == {"ended"}
