"""The installed command, with its macOS code for file events, PTY output and daemons enabled."""

import psutil
import pytest

from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import poll_until
from tests.support.transcripts.readers import get_recent_timestamp, read_next_text
from tests.support.transcripts.writers import CodexWriter

pytestmark = pytest.mark.linux

SITE_CUSTOMIZATION = f"""
import math, os, sys
if "-m" in sys.orig_argv or sys.orig_argv[1].endswith("/oko"):
    sys.path.append({str(REPOSITORY_ROOT)!r})
    from oko.io.system import daemon
    daemon._IS_FORK_SAFE = False
    if "oko.io.keeper" not in sys.orig_argv:
        from oko.actors.terminals import pty_stream
        from oko.io.transcripts import macos
        from tests.support.macos.file_events import simulate_file_events
        simulate_file_events()
        macos.MIN_SCAN_INTERVAL_SECONDS = math.inf
        pty_stream._HAS_SMALL_QUEUES = True
        del os.fork
"""


@pytest.fixture
def oko(oko, tmp_path):
    """The home directory is reached through a symlink, as everything under /var and /tmp is on macOS."""
    (tmp_path / "sitecustomize.py").write_text(SITE_CUSTOMIZATION)
    (tmp_path / "var").symlink_to(oko.home)
    oko.env |= {"PYTHONPATH": str(tmp_path), "HOME": str(tmp_path / "var")}
    oko.get_output("up")
    return oko


def test_a_long_send_is_confirmed_before_and_after_a_crash_of_the_service(oko):
    session, text = oko.start("a")["session"], "word " * 10_000 + "end"
    assert oko.send("a", text)["delivery"] == "submitted"

    oko.kill()

    assert oko.send("a", "Again.")["delivery"] == "submitted"
    assert oko.read_demo_texts(session) == [text, "Again."]


def test_a_transcript_held_open_by_its_writer_is_followed(oko):
    writer = CodexWriter(oko.home, now=get_recent_timestamp()).add_user_message("one").save()
    oko.wait_until(lambda: writer.session in str(oko.call("sessions.agents")))
    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    poll_until(lambda: str(writer.path) in (file.path for file in service.open_files()), "its kqueue watch")

    with (
        writer.path.open("ab", buffering=0) as file,
        oko.open_feed() as feed,
        oko.spawn("sessions", "messages", writer.session, "--follow", "--json") as follow_process,
    ):
        try:
            assert read_next_text(follow_process) == "one"
            feed.request("feed.subscribe", id=writer.session, to="messages")
            for text in ("second text", "third text"):
                file.write(writer.add_user_message(text).drain_buffer())
                assert read_next_text(follow_process) == text
                feed.wait_until(lambda event, text=text: text in str(event))
        finally:
            follow_process.kill()
