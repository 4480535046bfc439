"""The homes in which every command is timed.

Half of the live sessions are demo agents in broker terminals, in teams of ten: `lead0` supervises `e1` to
`e9`, `lead1` has `e11` to `e19`, and so on. The others are Claude Code's, outside Oko, under `outside0`.
"""

import os
import sqlite3
import time
from contextlib import chdir, closing, contextmanager
from unittest.mock import patch

from attrs import frozen

from benchmarks import corpus, history
from benchmarks.measure import wait_until_indexed
from oko.io.system.home import Home
from oko.service.in_process import call_in_process
from tests.support.oko import Oko
from tests.support.transcripts.writers import ClaudeWriter


@frozen
class HomeSize:
    transcript_count: int  # of 100 KB on average; a live one outside Oko has 1 MB
    live_count: int
    record_count: int  # instructions, and as many of the operator's messages


HOME_SIZES = {"small": HomeSize(50, 20, 1000), "large": HomeSize(5000, 200, 100_000)}


class PopulatedHome(Oko):
    @property
    def has_service(self):
        return (self.state / "oko.sock").exists()

    def call_with_fallback(self, method, **params):
        """Calls `method` over the socket if a service runs, and otherwise in-process."""
        return (
            self.call(method, **params)
            if self.has_service
            else call_in_process(Home.from_environment(), method, params)
        )

    def update_row(self, query, *values):
        """Runs `query`, which changes one row, and returns its RETURNING value."""
        with closing(sqlite3.connect(self.state / "oko.db")) as db, db:
            ((value,),) = db.execute(query, values).fetchall()
        self.call_with_fallback("defects.record", title="A write, so that a service loads the change now")
        return value

    def start_demo_agent(self, name, **params):
        return self.register_for_cleanup(
            self.call("sessions.start", harness="demo", name=name, cwd=str(self.project), **params)
        )

    def start_service(self):
        """Returns once every agent runs and the index is complete."""
        self.get_output("up")
        result = self.call("sessions.resume_all")
        assert not result["failed"], result
        for resumed_agent in result["resumed"]:
            self.register_for_cleanup(resumed_agent)
        wait_until_indexed(self)
        time.sleep(1)  # the background actors start after a delay


@contextmanager
def open_populated_home(directory, size):
    """Creates the home if needed. This process adopts its environment and cwd, which a client uses."""
    with PopulatedHome(directory) as oko:
        oko.env["PATH"] = f"{oko.home}/bin:{oko.env['PATH']}"
        with patch.dict(os.environ, oko.env, clear=True), chdir(oko.project):
            if not (oko.home / "bin").exists():
                _write_home_files(oko.home, size)
            if not oko.state.exists():
                _create_history(oko, size)
            yield oko


def _write_home_files(home, size):
    (home / "bin").mkdir()
    for manager_program in (
        "systemctl",
        "loginctl",
        "launchctl",
    ):  # `service install` must not reach the real one
        (home / "bin" / manager_program).symlink_to("/usr/bin/true")
    (home / ".gitconfig").write_text("[user]\nname = Somebody\nemail = somebody@example.org\n")
    generator = corpus.generate_corpus(
        home, size.transcript_count - size.live_count, size.transcript_count // 10, live_fraction=0
    )
    for number in range(size.live_count // 2):
        writer = ClaudeWriter(home, f"outside{number}", now=time.time() - 1800)
        corpus.write_session(writer, generator, 10**6)


def _create_history(oko, size):
    oko.get_output("up")
    executors = []
    for number in range(size.live_count // 2):
        supervisor_name = f"lead{number // 10}"
        if number % 10:
            executors.append(oko.start_demo_agent(f"e{number}", text="Hello.")["session"])
            oko.call(
                "sessions.role_set",
                id=executors[-1],
                role="executor",
                supervisor=supervisor_name,
                by="operator",
            )
        else:
            oko.start_demo_agent(supervisor_name, role="supervisor", text="Hello.")
        role = {"role": "executor", "supervisor": "outside0"} if number else {"role": "supervisor"}
        oko.call("sessions.role_set", id=f"outside{number}", by="operator", **role)
    oko.start_demo_agent(
        "standalone", text="Go.\nrun: git init -q; echo 'int x = y;' >x.c; git add x.c; git commit -m x"
    )
    oko.call("sessions.wait", ids=["standalone"], until="idle")
    oko.call("tasks.sweep")
    wait_until_indexed(oko)
    oko.get_output("down", "--all")
    history.fill_registers(oko, executors, size.record_count)
    history.fill_ledger(oko, size.record_count, size.record_count // 200)
