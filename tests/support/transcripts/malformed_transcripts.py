"""Helpers that several test modules share with test_malformed_transcripts.py."""

from tests.support.transcripts.readers import (
    list_agents_by_session,
)


def subscribe_to_messages(oko, session):
    oko.get_output("up")
    list_agents_by_session(oko)
    feed = oko.open_feed()
    assert "result" in feed.request("feed.subscribe", id=session, to="messages")
    return feed


def receive_next_texts(feed):
    return [
        message["text"] for message in feed.wait_until(lambda event: event["type"] == "messages")["messages"]
    ]
