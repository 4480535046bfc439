"""`sessions.page` and `sessions.timeline`, compared with the full result of `sessions.messages`."""

import random
import time

import pytest

from oko.core.errors import UsageError
from tests.support.dashboard.pagination import write_turns
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter, OmpWriter, PiWriter

COMPARED_KEYS = ("at", "kind", "text", "call", "error", "copied", "from")


def extract_fields(entries):
    return [[entry[key] for key in COMPARED_KEYS] for entry in entries]


@pytest.mark.parametrize("kind", [ClaudeWriter, CodexWriter, OmpWriter, PiWriter])
def test_every_page_equals_the_same_slice_of_the_messages_as_the_file_grows(oko, kind):
    writer, rng = write_turns(kind(oko.home), range(200)), random.Random(1)
    oko.get_output("up")
    for new_turns in (range(0), range(200, 201), range(201, 400)):
        write_turns(writer, new_turns)
        all_entries = extract_fields(oko.call("sessions.messages", id=writer.session)["messages"])

        last_page = oko.call("sessions.page", id=writer.session)

        assert (last_page["total"], last_page["start"], extract_fields(last_page["entries"])) == (
            len(all_entries),
            len(all_entries) - 100,
            all_entries[-100:],
        )
        for start in (
            0,
            len(all_entries) - 1,
            len(all_entries) + 5,
            *rng.sample(range(len(all_entries)), 10),
        ):
            page = oko.call("sessions.page", id=writer.session, start=start, count=70)
            assert extract_fields(page["entries"]) == all_entries[start : start + 70]


def test_a_rewritten_file_is_reread_and_changes_the_rewrite_count(oko):
    writer = write_turns(ClaudeWriter(oko.home), range(100))
    oko.get_output("up")
    page_before = oko.call("sessions.page", id=writer.session)

    writer.path.write_bytes(b"")
    writer.add_user_message("Afresh").save()

    page_after = oko.call("sessions.page", id=writer.session)
    assert ([entry["text"] for entry in page_after["entries"]], page_after["total"]) == (["Afresh"], 1)
    assert page_after["rewrites"] != page_before["rewrites"]


def test_a_long_session_returns_a_preliminary_page_first_and_long_text_is_truncated(oko):
    writer = write_turns(ClaudeWriter(oko.home), range(300), size=20_000)
    oko.get_output("up")

    preliminary_page = oko.call("sessions.page", id=writer.session, quick=True, count=8)
    exact_page = oko.call("sessions.page", id=writer.session, count=8)

    assert (preliminary_page["start"], exact_page["start"]) == (None, 1192)
    assert [entry["text"] for entry in preliminary_page["entries"]] == [
        entry["text"] for entry in exact_page["entries"]
    ]
    assert (preliminary_page["entries"][0]["from"], exact_page["entries"][0]["from"]) == (None, "operator")
    assert oko.call("sessions.page", id=writer.session, quick=True, count=8) == exact_page
    assert [entry["cut"] for entry in exact_page["entries"][:4]] == [False, False, True, False]
    (full_entry,) = oko.call("sessions.page", id=writer.session, start=1194, count=1)["entries"]
    assert (full_entry["text"], full_entry["cut"]) == ("298 " + "x" * 20_000, False)


def test_the_timeline_counts_each_entry_once_and_returns_its_index(oko):
    writer = write_turns(ClaudeWriter(oko.home, now=time.time() - 9000), range(20))
    write_turns(writer.advance_clock(3000).add_raw_bytes(b"not a record\n"), range(20, 30))
    oko.get_output("up")

    spans = oko.call("sessions.timeline", id=writer.session, spans=10)["spans"]

    counts = [[span[category] for category in ("received", "said", "called", "failed")] for span in spans]
    assert counts == [[20, 20, 20, 2], *[[0] * 4] * 8, [10, 10, 10, 1]]
    page = oko.call("sessions.page", id=writer.session, start=spans[-1]["first"], count=2)
    assert page["entries"][0]["text"] == "Step 20"
    assert "is not a record" in page["unread"][0]["cause"]
    assert (
        oko.call("sessions.page", id=writer.session, around=page["entries"][0]["at"], count=10)["start"] == 75
    )


def test_a_session_with_no_transcript_has_an_empty_page_and_invalid_requests_are_refused(oko):
    oko.start("a")

    assert oko.call("sessions.page", id="a")["total"] == 0
    assert oko.call("sessions.timeline", id="a")["spans"] == []
    for invalid_params in ({"count": 0}, {"count": 501}, {"start": -1}, {"around": "soon"}):
        with pytest.raises(UsageError, match=r"sessions\.page"):
            oko.call("sessions.page", id="a", **invalid_params)
