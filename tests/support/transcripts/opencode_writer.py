"""Writes sessions into an OpenCode database, as its rows and its event log."""

import json
import sqlite3
import uuid
from contextlib import closing

from tests.support.transcripts.writers import START_TIMESTAMP, TranscriptWriter

DATABASE_PATH = ".local/share/opencode/opencode.db"
SCHEMA = """
CREATE TABLE session (
    id TEXT PRIMARY KEY, project_id TEXT NOT NULL DEFAULT 'p1', parent_id TEXT, slug TEXT NOT NULL DEFAULT '',
    directory TEXT NOT NULL, title TEXT NOT NULL, version TEXT NOT NULL, permission TEXT,
    time_created INTEGER NOT NULL, time_updated INTEGER NOT NULL, time_archived INTEGER);
CREATE TABLE project (
    id TEXT PRIMARY KEY, worktree TEXT NOT NULL, time_created INTEGER, time_updated INTEGER);
CREATE TABLE message (
    id TEXT PRIMARY KEY, session_id TEXT NOT NULL, time_created INTEGER NOT NULL,
    time_updated INTEGER NOT NULL, data TEXT NOT NULL);
CREATE TABLE part (
    id TEXT PRIMARY KEY, message_id TEXT NOT NULL, session_id TEXT NOT NULL, time_created INTEGER NOT NULL,
    time_updated INTEGER NOT NULL, data TEXT NOT NULL);
CREATE TABLE event_sequence (aggregate_id TEXT PRIMARY KEY, seq INTEGER NOT NULL);
CREATE TABLE event (
    id TEXT PRIMARY KEY, aggregate_id TEXT NOT NULL, seq INTEGER NOT NULL, type TEXT NOT NULL,
    data TEXT NOT NULL);
CREATE TABLE credential (id TEXT PRIMARY KEY, value TEXT);
CREATE UNIQUE INDEX event_by_sequence ON event (aggregate_id, seq);
CREATE INDEX event_by_type ON event (aggregate_id, type, seq);
CREATE INDEX message_by_session ON message (session_id, time_created, id);
CREATE INDEX part_by_message ON part (message_id, id);
CREATE INDEX part_by_session ON part (session_id);
INSERT INTO project (id, worktree) VALUES ('p1', '/srv/app');
"""
UPDATE_ROW = "ON CONFLICT DO UPDATE SET data = excluded.data, time_updated = excluded.time_updated"
TOKENS = {"total": 15, "input": 10, "output": 5, "reasoning": 0, "cache": {"read": 0, "write": 0}}


def open_database(home):
    """While a connection is open, the database has its -wal and -shm files, as under a running OpenCode."""
    (path := home / DATABASE_PATH).parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path)
    database.execute("PRAGMA synchronous = OFF")
    if not database.execute("SELECT 1 FROM sqlite_schema").fetchone():
        database.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {SCHEMA} COMMIT;")
        database.execute("SELECT * FROM project").fetchall()
    return database


def encode_json(value):
    return json.dumps(value, separators=(",", ":"))


class OpenCodeWriter(TranscriptWriter):
    """While `has_log` is false it writes only rows, as older versions and `opencode import` do."""

    harness = "opencode"

    def __init__(self, home, session=None, *, cwd="/srv/app", now=START_TIMESTAMP, has_log=True, **fields):
        """`fields` are further keys of the session, such as `parentID`."""
        self.has_log, self._statements, self._sequence, self._id_count = has_log, [], -1, 0
        self._session_fields, self._running_parts = fields, {}
        self.prompt = self.response = self.last_part = None
        super().__init__(home, session or f"ses_{uuid.uuid4().hex[:26]}", cwd=cwd, now=now)

    @property
    def milliseconds(self):
        return round(self.now * 1000)

    def build_path(self):
        parent = self._session_fields.get("parentID")
        return f"{DATABASE_PATH}/#{f'{parent}/' if parent else ''}{self.session}"

    def save(self, database=None):
        if database is None:
            with closing(open_database(self.home)) as own_database:
                return self.save(own_database)
        with database:
            for statement in self._statements:
                database.execute(*statement)
        self._statements = []
        return self

    def delete_session(self):
        columns = {"session": "id", "message": "session_id", "part": "session_id"}
        for table, column in (columns | dict.fromkeys(["event", "event_sequence"], "aggregate_id")).items():
            self._statements.append((f"DELETE FROM {table} WHERE {column} = ?", (self.session,)))
        return self

    def create_id(self, prefix):
        self._id_count += 1
        return f"{prefix}_{self._id_count:012x}{self.session[-14:]}"

    def add_event(self, event_type, **data):
        self.records += 1
        if self.has_log:
            self._sequence += 1
            data = encode_json({"sessionID": self.session, **data})
            row = (self.create_id("evt"), self.session, self._sequence, event_type, data)
            self._statements += [
                ("INSERT INTO event VALUES (?, ?, ?, ?, ?)", row),
                ("REPLACE INTO event_sequence VALUES (?, ?)", row[1:3]),
            ]
        return self

    def add_header(self):
        self._session_info = info = {
            "id": self.session,
            "directory": self.cwd,
            "title": "New session - 2026-01-01T08:00:00.000Z",
            "version": "1.19.6",
            "time": {"created": self.milliseconds, "updated": self.milliseconds},
            **self._session_fields,
        }
        columns = "id, parent_id, directory, title, version, permission, time_created, time_updated"
        permission = encode_json(info["permission"]) if "permission" in info else None
        row = (self.session, info.get("parentID"), self.cwd, info["title"], info["version"], permission)
        query = f"INSERT INTO session ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        self._statements.append((query, (*row, *info["time"].values())))
        self.add_event("session.created.1", info=info)

    def update_session(self, **fields):
        self._session_info |= fields
        row = (self._session_info["title"], self.milliseconds, self.session)
        self._statements.append(("UPDATE session SET title = ?, time_updated = ? WHERE id = ?", row))
        return self.add_event("session.updated.1", info=self._session_info)

    def update_message(self, message, **fields):
        message |= fields
        data = encode_json({key: value for key, value in message.items() if key != "id"})
        row = (message["id"], self.session, message["time"]["created"], self.milliseconds, data)
        self._statements.append((f"INSERT INTO message VALUES (?, ?, ?, ?, ?) {UPDATE_ROW}", row))
        return self.add_event("message.updated.1", info=message)

    def update_part(self, part, **fields):
        self.now += 1
        part |= fields
        data = encode_json({key: value for key, value in part.items() if key not in ("id", "messageID")})
        row = (part["id"], part["messageID"], self.session, self.milliseconds, self.milliseconds, data)
        self._statements.append((f"INSERT INTO part VALUES (?, ?, ?, ?, ?, ?) {UPDATE_ROW}", row))
        return self.add_event("message.part.updated.1", part=part, time=self.milliseconds)

    def add_part(self, message, part_type, **fields):
        self.last_part = {"id": self.create_id("prt"), "messageID": message["id"], "type": part_type}
        return self.update_part(self.last_part, **fields)

    def add_prompt(self, part_type, **fields):
        self.now += 1
        self.prompt = {"id": self.create_id("msg"), "role": "user", "time": {"created": self.milliseconds}}
        return self.update_message(self.prompt).add_part(self.prompt, part_type, **fields).update_session()

    def open_response(self, **fields):
        if not self.response:
            self.now += 1
            parent = self.prompt and self.prompt["id"]
            self.response = {"id": self.create_id("msg"), "role": "assistant", "parentID": parent}
            times = {"created": self.milliseconds}
            self.update_message(self.response, time=times, modelID="model-1", providerID="local", **fields)
            self.add_part(self.response, "step-start")
        return self.response

    def finish_response(self, **fields):
        response = self.open_response()
        if "error" not in fields:
            self.add_part(response, "step-finish", tokens=TOKENS, cost=0)
            self.update_message(response, tokens=TOKENS, cost=0, **fields)
        self.update_message(response, time=response["time"] | {"completed": self.milliseconds}, **fields)
        self.response = None
        return self.update_message(self.prompt, summary={"diffs": []}) if self.prompt else self

    def add_streamed_part(self, part_type, text, **fields):
        self.add_part(self.open_response(), part_type, text="", time={"start": self.milliseconds})
        times = self.last_part["time"] | {"end": self.milliseconds}
        return self.update_part(self.last_part, text=text, time=times, **fields)

    def add_user_message(self, text):
        return self.add_prompt("text", text=text, metadata={"okoTyped": True})

    def add_thinking(self, text, signature="c2ln"):
        return self.add_streamed_part("reasoning", text, metadata={"anthropic": {"signature": signature}})

    def add_tool_call(self, call, command, tool="bash"):
        """`command` may be the arguments."""
        state = {"status": "pending", "input": {}}
        self.add_part(self.open_response(), "tool", callID=call, tool=tool, state=state)
        self._running_parts[call] = self.last_part
        arguments = command if isinstance(command, dict) else {"command": command}
        state = {"status": "running", "input": arguments, "time": {"start": self.milliseconds}}
        self.update_part(self.last_part, state=state)
        return self.update_part(self.last_part, state=state | {"metadata": {"output": ""}})

    def finish_call(self, call, **fields):
        part = self._running_parts.pop(call)
        times = part["state"]["time"] | {"end": self.milliseconds}
        self.update_part(part, state=part["state"] | fields | {"time": times})
        return self if self._running_parts else self.finish_response(finish="tool-calls")

    def add_tool_result(self, call, text, *, error=False):
        metadata = {"output": text, "exit": int(error)}
        return self.finish_call(call, status="completed", output=text, metadata=metadata)

    def add_answer(self, text):
        return self.add_streamed_part("text", text).finish_response(finish="stop")

    def interrupt(self):
        return self.finish_response(error={"name": "MessageAbortedError", "data": {"message": "Aborted"}})

    def add_provider_error(self, cause):
        return self.finish_response(error={"name": "APIError", "data": {"message": cause, "statusCode": 429}})

    def refuse_stop(self, reason):
        """OpenCode has no stop hook. A plugin continues a turn with a synthetic prompt."""
        return self.add_prompt("text", text=reason, synthetic=True)

    def add_shell_escape(self, command, output):
        self.add_prompt("text", text="The following tool was executed by the user", synthetic=True)
        call = self.create_id("call")
        part = self.add_tool_call(call, command)._running_parts.pop(call)
        self.update_part(part, state=part["state"] | {"status": "completed", "output": output})
        return self.finish_response(error=None)

    def compact(self, summary, **fields):
        self.add_prompt("compaction", **{"auto": False} | fields).open_response(summary=True)
        return self.add_answer(summary)

    def add_background_result(self, call, task):
        metadata = {"background": True, "jobId": task}
        return self.finish_call(call, status="completed", output="Started.", metadata=metadata)

    def finish_background(self, task):
        return self.add_prompt("text", text=f'<task id="{task}" state="completed">\n</task>', synthetic=True)
