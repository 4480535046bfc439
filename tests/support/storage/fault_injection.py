"""A resettable home directory whose commands and service run with faults.c preloaded."""

import json
import os
import re
import shlex
import shutil
import struct
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from oko.io.rpc.connection import Connection, NoService
from tests.support.fake_chat_completions import FakeChatCompletions
from tests.support.fork_server import ForkServer
from tests.support.oko import Oko
from tests.support.polling import poll_until
from tests.support.service.timeouts import set_timeouts
from tests.support.transcripts.writers import ClaudeWriter

SOURCE_DIRECTORY = Path(__file__).parent
FAULT_CODES = {None: 0, "kill": 1, "full": 2}
PLAN_STRUCT = struct.Struct("ll1024s")

SETUP_COMMANDS = (
    "sessions role set lead supervisor --by operator",
    "sessions role set one supervisor --by operator",
    "sessions role set one executor --supervisor lead --by operator",
    "defects record --title First",
    "defects record --title Second",
    "rulings record --text 'Never SSH.' --subject no-ssh --by operator",
    "tasks kind lead 1 rule --sweep",
    "tasks kind lead 2 order",
    "model set --url {model} --model first --daily-unasked 0",
    "hooks install --here --harness claude --harness pi",
)


class FaultInjectionHome(Oko):
    def __init__(self, directory):
        super().__init__(directory, home="a home?#%41")
        self.directory = directory
        self._plan_path = directory / "plan"
        self._plan_path.write_bytes(bytes(PLAN_STRUCT.size))
        subprocess.run(
            ["gcc", "-shared", "-fPIC", "-o", directory / "faults.so", SOURCE_DIRECTORY / "faults.c"],
            check=True,
        )
        self.env |= {"LD_PRELOAD": str(directory / "faults.so"), "FAULT_PLAN": str(self._plan_path)}
        set_timeouts(self, git_lookup=20, hook=20, hook_ledger=20)
        self.fork_server = ForkServer(self.env).__enter__()
        self.judge = FakeChatCompletions().__enter__()
        self._populate_home()

    def __exit__(self, *_):
        self.run_command("down --all")
        self.fork_server.__exit__()
        self.judge.__exit__()

    def _populate_home(self):
        git = "git -c user.name=Test -c user.email=test@example.org"
        script = f"{git} init -q && {git} commit -q --allow-empty -m Begin"
        subprocess.run(["sh", "-c", script], cwd=self.project, env=self.env, check=True)
        for session in ("lead", "one", "two"):
            writer = ClaudeWriter(self.home, session, cwd=str(self.project))
            writer.add_user_message(f"Never push, {session}.").add_answer("Noted.").add_user_message(
                "Build it."
            ).save()
        (settings := self.home / ".claude/settings.json").write_text('{"theme": "dark"}')
        settings.chmod(0o640)
        shutil.copytree(self.home, self.directory / "new")
        for command in SETUP_COMMANDS:
            self.run_successfully(command.format(model=self.judge.url))
        shutil.copytree(self.home, self.directory / "used")

    def reset_home(self, home="used", *, has_service=False):
        self.stop_service()
        shutil.rmtree(self.home)
        shutil.copytree(self.directory / home, self.home)
        if has_service:
            self._service_session_id = os.getsid(
                json.loads(self.run_successfully("up --json"))["service"]["pid"]
            )

    def stop_service(self):
        if (self.state / "service.lock").exists():
            self.run_successfully("down --all")

    def wait_until_exited(self):
        """Waits for a killed service to exit. Its threads briefly hold the socket and files open."""
        with suppress(NoService):
            poll_until(lambda: Connection(str(self.state / "oko.sock")).close(), "the service to exit")
        # An index worker may still write a batch to the home directory that `reset_home` removes.
        poll_until(lambda: not any(map(self._is_in_service_session, psutil.pids())), "its workers to end")

    def _is_in_service_session(self, pid):
        with suppress(OSError, psutil.NoSuchProcess):
            return (
                os.getsid(pid) == self._service_session_id
                and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
            )
        return False

    def run_command(self, command):
        result = self.run(*shlex.split(command))
        assert not re.search("crashed|internal", result.stderr), result.stderr
        return result

    def run_successfully(self, command):
        result = self.run_command(command)
        assert result.returncode == 0, result
        return result.stdout

    def get_stable_json(self, command):
        """Returns the JSON output of `command` with timestamps removed."""
        return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "", self.run_successfully(f"{command} --json"))

    @contextmanager
    def inject_fault(self, fault, call_index):
        """Injects `fault` at store modification number `call_index` and at every later modification."""
        self._set_plan(fault, call_index)
        try:
            yield
        finally:
            self._set_plan(None, self.remaining_changes)

    @property
    def remaining_changes(self):
        return PLAN_STRUCT.unpack(self._plan_path.read_bytes())[1]

    def _set_plan(self, fault, call_index):
        with self._plan_path.open("r+b") as file:
            file.write(PLAN_STRUCT.pack(FAULT_CODES[fault], call_index, bytes(self.home)))
