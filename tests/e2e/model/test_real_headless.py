"""The real `claude` and `codex` as Oko's model, with a scripted provider behind them."""

import json
import signal

import psutil
import pytest

from oko.io.system.agent_process import is_alive
from tests.support.model_server import TIMEOUT_SECONDS, Gate, Step
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis

pytestmark = pytest.mark.parametrize("harness", ["claude", "codex"])

# On SIGUSR1, the clock that trio reads advances by 100 s.
CLOCK_SKIP_SCRIPT = """\
import signal, time
real, leaps = time.perf_counter, []
time.perf_counter = lambda: real() + sum(leaps)
signal.signal(signal.SIGUSR1, lambda *_: leaps.append(100))
"""


def set_provider_response(model, step):
    """Answers every request with `step`. The default script treats a tool-less one as a title request."""
    requests = []
    model._server.choose_step = lambda api: requests.append(api) or step
    return requests


@needs_real_clis
def test_the_headless_cli_answers_with_no_shell_hook_mcp_server_or_session(oko, clis, model, harness):
    requests = set_provider_response(model, Step(say='{"word": "ready"}'))
    marker_path = oko.project / "ran"
    hook = [{"hooks": [{"type": "command", "command": f"touch {marker_path}"}]}]
    (oko.home / ".claude").mkdir(exist_ok=True)
    for name in (".claude/settings.json", ".codex/hooks.json"):
        (oko.home / name).write_text(json.dumps({"hooks": {"SessionStart": hook, "Stop": hook}}))
    with open(oko.home / ".codex/config.toml", "a") as config:
        config.write(f'[mcp_servers.files]\ncommand = "touch"\nargs = ["{marker_path}"]\n')
    oko.get_output("up")
    oko.get_output("model", "set", "--harness", harness)

    assert oko.get_json("model", "probe")["word"] == "ready"

    (request,) = requests
    assert request.tools == []
    assert "Copy the value" in json.dumps(request.body)
    assert not marker_path.exists()
    assert clis.list_transcripts(harness) == []
    assert oko.get_json("sessions", "agents")["sessions"] == []


@needs_real_clis
def test_a_model_from_the_catalogue_has_no_shell_and_no_sub_agents(oko, clis, model, harness):
    requests = set_provider_response(model, Step(say='{"word": "ready"}'))
    oko.get_output(
        "model", "set", "--harness", harness, "--model", {"claude": "opus", "codex": "gpt-6-sol"}[harness]
    )

    oko.get_output("model", "probe")

    offered_tools = json.dumps(
        [requests[0].tools, [item.get("tools") for item in requests[0].body.get("input", ())]]
    )
    assert not [tool for tool in ('"Bash"', "### `exec_command", '"spawn_agent"') if tool in offered_tools]


@needs_real_clis
def test_a_provider_failure_is_reported_as_the_cause(oko, clis, model, harness):
    set_provider_response(model, Step(status=400))
    oko.get_output("model", "set", "--harness", harness)

    assert "scripted failure 400" in oko.run_expecting_error("model", "probe")


@needs_real_clis
def test_the_cli_is_terminated_at_the_deadline(oko, clis, model, harness):
    gate = Gate()
    set_provider_response(model, Step(say="late", gate=gate))
    oko.get_output("model", "set", "--harness", harness, "--deadline", "100")
    (oko.project / "sitecustomize.py").write_text(CLOCK_SKIP_SCRIPT)

    probe = oko.spawn("model", "probe", env={"PYTHONPATH": str(oko.project)})
    gate.wait_until_reached()
    children = psutil.Process(probe.pid).children(recursive=True)
    probe.send_signal(signal.SIGUSR1)

    assert "did not answer within 100 s" in probe.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert children
    poll_until(lambda: not any(is_alive(child.pid) for child in children), "the CLI to be ended")
    gate.open()


@needs_real_clis
def test_a_file_mentioned_in_a_message_is_not_attached(oko, clis, model, harness):
    requests = set_provider_response(model, Step(say='{"reason": "No.", "conflicts": true, "ruling": "R1"}'))
    (secret := oko.project / "secret.txt").write_text("the launch code")
    oko.start_team("a")
    oko.get_output("model", "set", "--harness", harness)
    oko.get_output("rulings", "record", "--text", "No SSH.", "--subject", "no-ssh", "--by", "operator")

    refusal = oko.run_expecting_error(
        "sessions", "send", "a", "--defect", "new", "--text", f"Use @{secret} to log in"
    )

    assert '"No SSH."' in refusal
    assert "secret.txt" in json.dumps(requests[0].body)
    assert "the launch code" not in json.dumps(requests[0].body)
