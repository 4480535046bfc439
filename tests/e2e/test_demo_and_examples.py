import json
import os
import re
import shlex
import subprocess
import sys

import psutil

from tests.support.model_server import Step
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"


def spawn_example(oko, name, *arguments):
    return subprocess.Popen(
        [sys.executable, EXAMPLES_DIRECTORY / name, *arguments],
        env=oko.env,
        cwd=oko.project,
        stdout=subprocess.PIPE,
        text=True,
    )


def test_the_demo_prints_the_inbox_three_merges_and_the_ranking_and_leaves_no_files(oko):
    (temporary_directory := oko.project / "tmp").mkdir()

    output = oko.get_output("demo", "--once", env={"TMPDIR": str(temporary_directory)})

    daily_loop = output.partition("$ oko trust")[0]
    commands = [line.split()[2] for line in daily_loop.splitlines() if line.startswith("$ oko ")]
    assert commands == ["new", "new", "new", "ls", "inbox", "answer", "send", "ask"]
    assert "tester:\n  All 42 tests pass." in daily_loop
    assert "bin/farewell: expected the name Ada" in output
    assert re.findall(r"(\w+) is merged", output) == ["welcome", "farewell"]
    assert "$ sh bin/greet Ada\nWelcome, Ada!\n" in output
    assert ".worktrees" not in output.partition("$ git worktree list")[2]
    first_fan_out, second_fan_out = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    assert [row["delivery"] for row in first_fan_out["sent"]] == ["submitted"] * 4
    assert {row["name"] for row in second_fan_out["failed"]} == {"deployer", "migrator"}
    assert output.index("1. deployer") < output.index("2. builder") < output.index("3. migrator")
    assert "Allowed this once" in output
    assert list(temporary_directory.iterdir()) == list(oko.home.iterdir()) == []


def test_without_once_the_demo_runs_until_it_is_stopped(oko):
    with oko.spawn("demo", "--json") as demo:
        demo_result = json.loads(demo.stdout.readline())
        assert [agent["name"] for agent in demo_result["attention"]["agents"]] == [
            "deployer",
            "builder",
            "migrator",
        ]
        env = {"HOME": demo_result["home"]}
        terminals = oko.get_json("sessions", "terminals", env=env)["terminals"]
        poll_until(
            lambda: "Go on" in oko.get_output("sessions", "deliveries", "--json", env=env), "its last send"
        )

        demo.terminate()

    assert demo.returncode == 0
    assert not os.path.exists(demo_result["home"])
    assert not any(psutil.pid_exists(terminal["pid"]) for terminal in terminals)


def test_the_feed_client_example_prints_a_new_sign(oko):
    oko.start("a")
    with spawn_example(oko, "feed_client.py") as client:
        assert client.stdout.readline() == "watching 1 agents\n"
        oko.send("a", "ask: true")

        assert any(line.startswith("a needs you: Allow it this once") for line in client.stdout)
        client.terminate()


def test_the_actor_crash_example_restarts_only_the_crashed_actor(oko):
    lines = spawn_example(oko, "actor_crash.py").communicate()[0].splitlines()

    assert lines[0].startswith("empty crashed and is being restarted: ZeroDivisionError")
    assert lines[1:] == ["means: 1.0 3.0", "restarts: {'empty': 1, 'fed': 0}"]


def test_the_fan_out_example_submits_to_every_executor(oko):
    assert spawn_example(oko, "fan_out.py").communicate()[0] == "".join(
        f"demo-{number} submitted\n" for number in (2, 3, 4)
    )


def test_the_monitor_example_prints_a_sign_and_its_command(oko):
    oko.start("a", "--text", "ask: true")
    with spawn_example(oko, "monitor.py") as monitor:
        assert monitor.stdout.readline().startswith(
            "a: waiting on a dialog; run: oko sessions answer a allow"
        )
        monitor.terminate()


@needs_real_clis
def test_the_supervisor_example_collects_an_answer_from_each_agent(oko, clis, model):
    harnesses = ("claude", "codex", "omp", "pi")
    model.set_script("QUESTION", Step(say="Checking.", shell="true"), Step(say="Forty-two."))
    commands = [shlex.join([harness, *clis.get_arguments(harness)]) for harness in harnesses]

    lines = spawn_example(oko, "supervisor.py", "The QUESTION", *commands).communicate()[0].splitlines()

    assert sorted(lines) == [f"{harness}-1: Forty-two." for harness in harnesses]
