"""An undelivered message stays in the ranking until it is dismissed."""

import os
import sqlite3
import time
from contextlib import closing

from tests.support.agent_shell import block_turn
from tests.support.oko import end

MONTH_SECONDS = 30 * 86400


def test_an_old_undelivered_message_is_ranked_after_a_restart(oko):
    started_agent = oko.start("a")
    block_turn(oko, "a")
    message = oko.send("a", "Held")["message"]
    end(started_agent["pid"])
    oko.wait_for_delivery(message, "refused")
    oko.get_output("down")
    with closing(sqlite3.connect(oko.state / "oko.db", autocommit=True)) as db:
        db.execute("UPDATE undelivered SET failed_at = failed_at - ?", (MONTH_SECONDS,))
        db.execute("UPDATE launches SET ended_at = ended_at - ?", (MONTH_SECONDS,))
    for path in oko.home.glob(".oko-demo/sessions/*.jsonl"):
        os.utime(path, (time.time() - MONTH_SECONDS,) * 2)

    oko.get_output("up")

    assert f"{message} (“Held”) was not delivered" in oko.get_output("sessions", "attention")
    oko.get_output("sessions", "cancel", message)
    assert oko.get_signs(started_agent["session"]) == {}
