"""Eviction of old sessions from the catalog."""

import os

import trio.testing

from oko.actors.runtime import open_supervisor
from oko.actors.transcripts import Catalog
from oko.core.governance.defects import OpenWork
from oko.io.system.home import Home
from oko.service.wiring import Wiring
from tests.support.transcripts.writers import START_TIMESTAMP, PiWriter


async def test_only_a_loaded_session_with_open_work_survives_eviction(tmp_path, mock_clock):
    for session in ("inspected", "owner"):
        os.utime(
            PiWriter(tmp_path, session).add_user_message("go").save().path, (START_TIMESTAMP, START_TIMESTAMP)
        )
    async with open_supervisor() as supervisor:
        wiring = Wiring(supervisor, Home(str(tmp_path)))
        catalog, activity_map = wiring.transcripts.catalog, wiring.transcripts.activity
        await catalog.ask(Catalog.wait_for_initial_read)
        mock_clock.jump(100)
        await catalog.ask(Catalog.load_sessions, ["inspected", "owner"])
        wiring.fleet.open_work.set_value("owner", (OpenWork("D1", "Parser"),))
        mock_clock.jump(201)  # to the first periodic cleanup
        await trio.testing.wait_all_tasks_blocked()
        assert set(activity_map) == {"inspected", "owner"}

        mock_clock.jump(301)
        await trio.testing.wait_all_tasks_blocked()

        assert set(activity_map) == {"owner"}
