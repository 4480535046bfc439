"""Helpers that several test modules share with test_prompt_senders.py."""


def list_senders(oko, session):
    return [
        message["from"]
        for message in oko.get_json("sessions", "messages", session, "--kind", "user")["messages"]
    ]
