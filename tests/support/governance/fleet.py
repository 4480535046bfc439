"""A supervisor and two executors that log every key, and a real repository for them to commit to."""

import json
import os
import shlex
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from itertools import count

from tests.support.faulty_agent import read_agent_log, use_faulty_agent

NO_CONFLICT_RESPONSE = {
    "reason": "It asks for nothing that is forbidden.",
    "conflicts": False,
    "ruling": None,
}


def sleep_if_near_midnight():
    """Sleeps past midnight UTC if it is under 60 s away, because the daily call count resets then."""
    if (remaining_seconds := -time.time() % 86400) < 60:
        time.sleep(remaining_seconds + 0.1)


class Team:
    def __init__(self, oko):
        self.oko = oko
        self._script_counter = count()
        use_faulty_agent(oko)
        self.agents = {"lead": oko.start("lead", "--role", "supervisor")}
        self.a, self.b = (
            self.start_agent("a", supervisor="lead"),
            self.start_agent("b", supervisor="lead", model="other"),
        )

    def start_agent(self, name, **options):
        params = {"harness": "demo", "name": name, "cwd": str(self.oko.project), "env": self.oko.env}
        self.agents[name] = self.oko.register_for_cleanup(
            self.oko.call("sessions.start", **params, **options)
        )
        return self.agents[name]["session"]

    def read_keys(self):
        """Returns the terminal input that each agent has read, by name."""
        return {name: "".join(read_agent_log(self.oko, agent, "read")) for name, agent in self.agents.items()}

    def record_defect(self, title="The parser drops a line", **options):
        return self.oko.call("defects.record", title=title, **options)["id"]

    def send_text(self, name, text, defect="new", **options):
        (row,) = self.oko.call("sessions.send", id=name, text=text, defect=defect, submit=True, **options)[
            "sent"
        ]
        return row

    def run_shell(self, name, script, defect="new"):
        """Runs `script` in the shell tool of agent `name` and waits for the end of its turn."""
        self.send_text(name, f"Go.\nrun: {script}", defect)
        self.oko.get_output("sessions", "wait", name, "--until", "idle")

    def run_oko_commands(self, name, *commands, defect="new"):
        """Runs each `oko` command in session `name` and returns its stderr, which is empty on success."""
        directory = self.oko.home / f"script-{next(self._script_counter)}"
        directory.mkdir()
        self.run_shell(
            name,
            "; ".join(f"oko {command} 2>{directory}/{index}" for index, command in enumerate(commands)),
            defect,
        )
        return [(directory / str(number)).read_text() for number in range(len(commands))]

    @contextmanager
    def start_blocked_turn(self, name, defect="new", next_step="say: Done."):
        os.mkfifo(gate := self.oko.project / f"gate-{name}")
        self.send_text(name, f"Wait.\nrun: cat {gate}\n{next_step}", defect)
        with open(gate, "w"):
            yield

    def crash_agent(self, name, status):
        """Makes agent `name` exit with `status` mid-turn, after its prompt's delivery is confirmed."""
        with self.start_blocked_turn(name, next_step=f"die: {status}"):
            pass
        self.oko.wait_for_state(name, "ended")

    def get_standing(self, name):
        (row,) = self.oko.call("scorecard.standing", session=name)["sessions"]
        return row["creditedPoints"], row["chargedCommits"], row["compilerErrors"]

    def get_instruction(self, instruction_id):
        return self.oko.call("instructions.show", id=instruction_id)

    def record_ruling(self, text="Never SSH into production.", *subjects):
        params = {"text": text, "subjects": subjects or ["no-ssh"], "by": "operator", "saidAt": "2026-03-04"}
        return self.oko.call("rulings.record", **params)

    def execute_sql(self, statement):
        with closing(sqlite3.connect(self.oko.state / "oko.db")) as db, db:
            db.execute(statement)

    def find_transcript(self, session):
        (path,) = self.oko.home.glob(f".oko-demo/sessions/*{session}.jsonl")
        return path

    def install_tama(self, *hooks):
        path = self.oko.home / ".shared-hooks/registry.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"catalog": {"agentHooks": list(hooks)}}))
        return path


def build_tama_hook(name, is_blocking=True, **options):
    occurrences = [{"event": "PreToolUse", "blocking": is_blocking, "statusMessage": "Checking"}]
    return {"id": name, "command": "true", "occurrences": occurrences, "description": "A gate.", **options}


class GitRepository:
    def __init__(self, oko):
        self.oko, self.path = oko, oko.project
        (oko.home / ".gitconfig").write_text("[user]\nname = Somebody\nemail = somebody@example.org\n")
        self.run("git init -q -b main && git commit -q --allow-empty -m Begin")

    def run(self, script, check=True):
        """Runs `script` outside any session and returns its combined stdout and stderr."""
        options = {"cwd": self.path, "env": self.oko.env, "text": True, "stdout": subprocess.PIPE}
        return subprocess.run(["sh", "-c", script], check=check, stderr=subprocess.STDOUT, **options).stdout

    @property
    def head(self):
        return self.run("git rev-parse HEAD").strip()

    def prepare_commit(self, file, content, subject=None, flags=""):
        """Writes `file` and returns the command that commits it."""
        (self.path / file).parent.mkdir(exist_ok=True)
        (self.path / file).write_text(content)
        return (
            f"git add {shlex.quote(file)} && git commit {flags} -m {shlex.quote(subject or f'Write {file}')}"
        )

    def charge_errors(self, output):
        return self.oko.get_json("scorecard", "charge", "--repo", ".", "--errors", "-", input=output)

    def create_contested_error(self, team):
        """Both executors' commit calls print one commit, in which gcc finds an error."""
        team.run_shell("a", self.prepare_commit("x.c", "int x = nope;\n") + " >said; cat said")
        team.run_shell("b", "git commit -m Nothing; cat said")
        return self.charge_errors(self.run("gcc -fsyntax-only x.c", check=False))
