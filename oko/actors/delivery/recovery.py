"""Reconciles the delivery records with the transcripts, before a starting service sends anything."""

import trio

from oko.actors.registers.store import RegisterStore
from oko.io.registers import work
from oko.io.system.home import Home
from oko.io.transcripts.message_stream import read_received_messages


async def record_arrived_texts(home: Home, store: RegisterStore) -> None:
    """A register restored from a backup lists messages as pending that were since delivered."""
    if not store.exists():
        return
    for session, since_time in (await store.read(work.list_unsettled_sessions)).items():
        if messages := await trio.to_thread.run_sync(read_received_messages, home, session, since_time):
            await store.write(work.record_arrived_messages, session, messages)
