"""Helpers that several test modules share with test_reported_state.py."""

import json

DIALOG_SIGN, STALL_SIGN = "waiting on a dialog", "stalled call"


def write_registry_entry(home, pid, session, status, changed_at, **fields):
    (path := home / f".claude/sessions/{pid}.json").parent.mkdir(parents=True, exist_ok=True)
    entry = {"pid": pid, "sessionId": session, "status": status, "statusUpdatedAt": int(changed_at * 1000)}
    path.write_text(json.dumps(entry | {"waitingFor": "permission prompt"} | fields))
    return path


def read_snapshot(reader, home):
    return reader.read_statuses([str(home / ".claude/sessions")], {})
