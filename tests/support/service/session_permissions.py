"""Helpers that several test modules share with test_session_permissions.py."""

import json
import os
import shlex
import sys

from tests.support.oko import OKO_PATH

RUN_COMMANDS_SCRIPT = """
import json, pty, subprocess, sys
results = {}
for words in json.load(open("commands.json")):
    done = subprocess.run([sys.argv[1], *words.split()], capture_output=True, text=True)
    results[words] = done.returncode, done.stdout + done.stderr
master, slave = pty.openpty()
attach = [sys.argv[1], "sessions", "attach", "mine"]
done = subprocess.run(attach, stdin=slave, stdout=slave, stderr=subprocess.PIPE, text=True)
results["attach"] = done.returncode, done.stderr
open("tried", "w").close()
json.dump(results, open("results", "w"))
"""


def run_agent_commands(oko, commands, run_in_shell):
    """Runs `commands` through an agent's shell tool. Returns the exit code and output of each."""
    (oko.project / "commands.json").write_text(json.dumps(commands))
    (oko.project / "try_each.py").write_text(RUN_COMMANDS_SCRIPT)
    os.mkfifo(oko.project / "results")
    run_in_shell(shlex.join([sys.executable, "try_each.py", str(OKO_PATH)]))
    return json.loads((oko.project / "results").read_text())
