"""The spool of a stalled service, past its size limit."""

import os
import select
import selectors
from contextlib import closing
from types import SimpleNamespace

import pytest

from oko.io.keeper import failover, spool
from oko.io.terminal.journal import Journal


@pytest.mark.parametrize("output_suffix", ["resume", "exit", "exit and disconnect"])
def test_the_screen_has_the_newest_output_and_the_state_set_in_the_gap(tmp_path, monkeypatch, output_suffix):
    monkeypatch.setattr(spool, "_MAX_SPOOL_BYTES", 1000)
    monkeypatch.setattr(spool, "_TAIL_BYTES", 1000)
    monkeypatch.setattr(failover, "_STALL_SECONDS", 1e-9)
    padding_text, directory = b"filler\r\n" * 300, str(tmp_path)
    chunks = [
        b"\x1b[?25l\x1b]2;cut off",
        padding_text,
        b"\x1b[?25h\x1b[?2004h\x1b]2;Title\x07",
        padding_text,
        padding_text,
        b"End",
    ]
    Journal(directory).reset_file(20, 3)
    gate = SimpleNamespace(slot=0, read_count=0, revoke_reads=list, enable_reads=list, switch_slot=list)
    master, slave = os.pipe()
    os.set_blocking(master, False)
    with open(master), open(slave, "wb", buffering=0) as agent, selectors.DefaultSelector() as selector:
        keeper = failover.Failover(selector, lambda _: None)
        keeper.watch_terminal("t", master, directory, gate)
        for chunk in chunks:
            agent.write(chunk)
            while select.select([master], [], [], 0)[0]:
                keeper.check_timers()
                for key, _ in selector.select(0):
                    key.data()

        if output_suffix == "resume":
            keeper.resume_service()
        else:
            keeper.handle_exit("t")
        if output_suffix == "exit and disconnect":
            keeper.handle_disconnect()
        else:
            spool.Spool(directory, 0).copy_to_journal()

    assert (tmp_path / "journal").stat().st_size < 3000
    with closing(Journal(directory).replay_screen()) as screen:
        assert screen.get_text() == "filler\nfiller\nEnd"
        assert (screen.title, screen.has_bracketed_paste, screen.is_cursor_visible) == ("Title", True, True)
