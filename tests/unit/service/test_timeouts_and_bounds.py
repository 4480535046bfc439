"""A step that hangs or fails has a bounded effect, and is reported accurately."""

import errno
import os
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
import trio

from oko.actors.ledger.client import LedgerClient
from oko.actors.runtime import ActorDied
from oko.actors.state.target import ResolvedTarget
from oko.core.errors import Refusal
from oko.core.terminals import AgentState, ExitReason, LaunchRecord, TerminalStatus
from oko.io.ledger.database import get_ledger
from oko.io.system.home import Home
from oko.io.terminal import journal
from oko.service.handlers.terminals import TerminalsHandlers


async def test_a_failed_end_is_refused_while_the_agent_is_alive():
    launch_record = LaunchRecord(id="t1", name="a", harness="demo", cwd="/", started_at=0, pid=os.getpid())
    status = TerminalStatus(launch_record, AgentState.IDLE)

    async def raise_actor_died(*_):
        raise ActorDied("its actor crashed")

    handlers = SimpleNamespace(
        _terminals=SimpleNamespace(get_actor=lambda _: SimpleNamespace(ask=raise_actor_died)),
        _fleet=SimpleNamespace(get_current_status=lambda _: status),
    )

    with pytest.raises(Refusal, match="a was not ended, and may still run: its actor crashed"):
        await TerminalsHandlers.end_agent(handlers, ResolvedTarget(None, status), ExitReason.ENDED)


def test_a_journal_survives_descriptor_exhaustion(tmp_path, monkeypatch):
    journal.Journal(str(tmp_path)).reset_file(80, 24, b"kept")

    def raise_emfile(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as patch, suppress(Refusal):
        patch.setattr(journal, "open", raise_emfile, raising=False)
        journal.Journal(str(tmp_path)).replay_screen()

    assert journal.Journal(str(tmp_path)).replay_screen().get_text() == "kept"


async def test_a_ledger_write_that_timed_out_is_not_committed(tmp_path):
    home, timeout_event, finished_event = Home(str(tmp_path)), threading.Event(), threading.Event()
    get_ledger(home).write(lambda db: db.execute_statement("CREATE TABLE marks (value INTEGER)"))

    def write_past_timeout(ledger):
        try:
            ledger.write(
                lambda db: (db.execute_statement("INSERT INTO marks VALUES (1)"), timeout_event.wait())
            )
        finally:
            finished_event.set()

    with pytest.raises(Refusal, match=r"did not answer within 1 s; "):
        await LedgerClient(home=home).run_job(write_past_timeout, 1)
    timeout_event.set()
    await trio.to_thread.run_sync(finished_event.wait)

    assert get_ledger(home).read(lambda db: db.fetch_rows("SELECT value FROM marks")) == []
