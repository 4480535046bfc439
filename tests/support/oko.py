"""The installed `oko` command, run as a user would, in a throwaway home. The benchmarks use it too.

oko.start("lead", "--role", "supervisor")
report = oko.get_json("sessions", "send", "lead", "--text", "hello", "--submit")
assert "no transcript" in oko.run_expecting_error("sessions", "role", "show", "nobody")
oko.wait_for_state("lead", "idle")
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil

from oko.io.rpc.connection import Connection
from tests.support.feed import FeedClient

OKO_PATH = Path(sys.executable).with_name("oko")
TIMEOUT_SECONDS = 60
PENDING_DELIVERIES = ("queued", "unknown", "typed", "drafted")


class Oko:
    def __init__(self, directory, home="home", fork_server=None):
        self.home, self.project = directory / home, directory / "project"
        self.home.mkdir(parents=True, exist_ok=True)
        self.project.mkdir(exist_ok=True)
        self.state = self.home / ".oko"
        self.env = {"HOME": str(self.home), "PATH": f"{OKO_PATH.parent}:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.program = OKO_PATH
        self.fork_server = fork_server
        self.clis = None
        self._agents = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if (self.state / "keeper.lock").exists():
            self.run("down", "--all")
        for agent in self._agents:  # a test may have left the service unable to terminate its agents
            with suppress(psutil.Error):
                for process in (*agent.children(recursive=True), agent):
                    process.kill()
        if self.clis:
            self.clis.end_daemons()

    def create_peer(self, home):
        """Returns an `Oko` with the same project and timeouts, and with the home directory `home`."""
        peer = Oko(self.home.parent, home, self.fork_server)
        peer.env["OKO_TIMEOUTS"] = self.env["OKO_TIMEOUTS"]
        return peer

    def use_clis(self, clis):
        self.clis = clis
        self.env |= clis.env | {"PATH": f"{OKO_PATH.parent}:{clis.env['PATH']}"}
        return clis

    def write(self, name, text):
        """Writes a file of `~/.oko`, such as the configuration."""
        path = self.state / name
        self.state.mkdir(mode=0o700, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text))
        return path

    # Commands

    def spawn(self, *arguments, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [self.program, *map(str, arguments)],
            env=self.env | (env or {}),
            **{"cwd": self.project, "encoding": "utf-8", **pipes, **options},
        )

    def run(self, *arguments, input=None, **options):
        env = self.env | (options.get("env") or {})
        can_fork = self.fork_server and self.program == OKO_PATH and options.keys() <= {"env", "cwd"}
        if can_fork and self.fork_server.supports_environment(env):
            result = self.fork_server.run_command(arguments, env, options.get("cwd", self.project), input)
        else:
            with self.spawn(*arguments, **options) as process:
                try:
                    streams = process.communicate(input, timeout=2 * TIMEOUT_SECONDS)
                finally:
                    process.kill()
            result = subprocess.CompletedProcess(arguments, process.returncode, *streams)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def get_output(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr + result.stdout
        return result.stdout

    def get_json(self, *arguments, **options):
        separator_index = arguments.index("--") if "--" in arguments else len(arguments)
        return json.loads(
            self.get_output(*arguments[:separator_index], "--json", *arguments[separator_index:], **options)
        )

    def run_expecting_error(self, *arguments, code=1, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == code, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result.stderr

    def call(self, method, **params):
        """Calls `method` over the socket of the running service."""
        with closing(Connection(str(self.state / "oko.sock"))) as connection:
            return connection.call(method, params)

    # Agents

    def start(self, name, *arguments, harness="demo", asks_permission=False, args=(), **options):
        harness_arguments = self.clis.get_arguments(harness, asks_permission) if harness != "demo" else ()
        arguments = (
            "sessions",
            "start",
            "--harness",
            harness,
            "--name",
            name,
            *arguments,
            "--",
            *harness_arguments,
            *args,
        )
        return self.register_for_cleanup(self.get_json(*arguments, **options))

    def start_with_transcript(self, name, *, harness, **options):
        """For a test that blocks the model's next response at a gate.

        OMP creates its transcript after its first response, so that send would wait for the `proof` timeout.
        """
        agent = self.start(name, harness=harness, **options)
        if self.clis.get_profile(harness).defers_transcript:
            self.deliver_message(name, "Hello.")
            self.wait_until_idle(name)
        return agent

    def register_for_cleanup(self, agent):
        """Registers the agent process to be killed at teardown, independently of the service."""
        with suppress(psutil.NoSuchProcess):
            self._agents.append(psutil.Process(agent["pid"]))
        return agent

    def start_team(self, *executors):
        """Starts a supervisor named lead and one demo executor for each name in `executors`."""
        started_agents = [self.start("lead", "--role", "supervisor")]
        started_agents += [self.start(name, "--supervisor", "lead") for name in executors]
        return {agent["name"]: agent for agent in started_agents}

    def send(self, target, text, *arguments):
        """Sends `text`, asserts success and returns the single report row."""
        (row,) = self.get_json("sessions", "send", target, "--text", text, "--submit", *arguments)["sent"]
        return row

    def deliver_message(self, target, text, *arguments):
        """Sends `text` and waits until it is in the transcript. A real CLI may queue it under load."""
        self.wait_for_delivery(self.send(target, text, *arguments)["message"], "submitted")

    def send_expecting_failure(self, target, text, *arguments):
        result = self.run("sessions", "send", target, "--text", text, "--submit", *arguments)
        assert result.returncode == 1, result
        (row,) = json.loads(result.stdout)["failed"]
        return row

    def get_screen(self, target):
        return self.call("sessions.screen", id=target)["screen"]

    def read_demo_texts(self, session):
        """Returns the user messages in a demo agent's transcript, parsed without Oko's code."""
        paths = self.home.glob(f".oko-demo/sessions/*{session}.jsonl")
        records = (json.loads(line) for path in paths for line in path.read_bytes().split(b"\n")[:-1])
        messages = (record["message"] for record in records if record["type"] == "message")
        return [message["content"][0]["text"] for message in messages if message["role"] == "user"]

    # The service

    def open_feed(self):
        return FeedClient(self.call("service.status")["feed"])

    def wait_until(self, predicate, description="it"):
        """Calls `predicate` after each feed event, and each second. Returns its first truthy result."""
        with self.open_feed() as feed:
            while not (result := predicate()):
                feed.skip_event(description, timeout_seconds=1)
            return result

    def get_terminal(self, name):
        return [
            terminal for terminal in self.call("sessions.terminals")["terminals"] if terminal["name"] == name
        ][-1]

    def wait_for_state(self, name, state):
        self.wait_until(lambda: self.get_terminal(name)["state"] == state, f"{name} to be {state}")

    def wait_until_idle(self, name):
        self.get_output("sessions", "wait", name, "--until", "idle", "--timeout", TIMEOUT_SECONDS)

    def get_delivery(self, message):
        records = self.call("sessions.deliveries", limit=1000)["deliveries"]
        return next(record for record in records if record["id"] == message)

    def wait_for_delivery(self, message, delivery):
        def has_delivery():
            record = self.get_delivery(message)
            assert record["delivery"] in (delivery, *PENDING_DELIVERIES), record
            return record["delivery"] == delivery

        self.wait_until(has_delivery, f"{message} to be {delivery}")

    def wait_for_screen(self, name, text):
        with self.open_feed() as feed:
            feed.request("feed.subscribe", id=name, to="screen")
            return feed.wait_until(lambda event: text in event.get("screen", ""), text)["screen"]

    def get_signs(self, name):
        ranked_agents = self.call("sessions.attention")["agents"]
        return {
            sign["sign"]: sign
            for agent in ranked_agents
            if name in (agent["name"], agent["session"])
            for sign in agent["signs"]
        }

    def wait_for_sign(self, name, sign):
        return self.wait_until(lambda: self.get_signs(name).get(sign), f"{name} to show {sign}")

    def kill(self, process="service", number=signal.SIGKILL):
        """Signals the service or the keeper of this home, and waits for the process to exit."""
        end(self.call("service.status")[process]["pid"], number)


def read_directory_contents(directory):
    """Maps each file to its content. Skips temporary files that are renamed during the scan."""
    contents_by_path = {}
    for path in filter(Path.is_file, directory.rglob("*")):
        with suppress(FileNotFoundError):
            contents_by_path[path] = path.read_bytes()
    return contents_by_path


def back_up_state(oko):
    """Copies `~/.oko` while the service is down, as documented. Returns the copy's path."""
    oko.get_output("down")
    ignore_filter = shutil.ignore_patterns("*.sock", "*.lock")
    backup = shutil.copytree(oko.state, oko.home.parent / "backup", symlinks=True, ignore=ignore_filter)
    oko.get_output("up")
    return backup


def restore_state(oko, backup):
    oko.get_output("down")
    for path in filter(Path.is_file, backup.iterdir()):
        if path.suffix in (".db", ".json"):
            shutil.copy2(path, oko.state)
    for name in ("terminals", "created"):
        shutil.copytree(backup / name, oko.state / name, dirs_exist_ok=True)
    oko.get_output("up")


def end(pid, number=signal.SIGKILL):
    process = psutil.Process(pid)
    os.kill(pid, number)
    with suppress(psutil.NoSuchProcess):
        # A container may have no init to reap zombies. A zombie's other threads may still hold its socket.
        while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
            with suppress(psutil.TimeoutExpired):
                process.wait(0.01)
