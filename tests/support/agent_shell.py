"""Commands and blocked turns inside a demo agent."""

import json
import os
import shlex
from itertools import count

import psutil

from tests.support.oko import OKO_PATH
from tests.support.polling import poll_until

_file_numbers = count()


def create_fifo(oko):
    os.mkfifo(path := oko.project / f"fifo-{next(_file_numbers)}")
    return path


def block_turn(oko, name, *flags):
    """Starts a turn that lasts until the returned function is called."""
    fifo = create_fifo(oko)
    oko.send(name, f"run: cat {fifo}", *flags)
    oko.wait_for_state(name, "working")
    # The call has its own process group, so it would stay blocked after a SIGKILL of the agent.
    for shell in poll_until(psutil.Process(oko.get_terminal(name)["pid"]).children, "the call to start"):
        oko.register_for_cleanup({"pid": shell.pid})
    return lambda: fifo.write_text("")


def run_as_agent(oko, name, *arguments, flags=()):
    """Runs `oko` with `arguments` in agent `name`. Returns the output and a final exit status line."""
    fifo = create_fifo(oko)
    oko.send(
        name, f"run: {{ {shlex.join([str(OKO_PATH), *arguments])}; echo exit $?; }} > {fifo} 2>&1", *flags
    )
    return fifo.read_text()


def start_command(oko, name, command, *flags):
    """Starts a shell command. Returns a function that awaits it, and returns its exit status and output."""
    fifo = create_fifo(oko)
    script, output = fifo.with_suffix(".sh"), fifo.with_suffix(".output")
    script.write_text(f"({command}) > {output} 2>&1; echo $? > {fifo}")
    oko.send(name, f"Go.\nrun: sh {script}", *flags)
    return lambda: (int(fifo.read_text()), output.read_text())


def run_command(oko, name, command, *flags):
    status, output = start_command(oko, name, command, *flags)()
    assert status == 0, output
    return output


def run_json_command(oko, name, command, *flags):
    return json.loads(run_command(oko, name, f"{command} --json", *flags))
