"""Helpers that populate and query the ledger of one state directory."""

import json
import os
import sqlite3
import time
from contextlib import closing

import psycopg

from tests.support.oko import TIMEOUT_SECONDS
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter, OmpWriter, PiWriter

RULE_TEXT = "Never force-push."
SPECIAL_CHARACTER_RULE = 'Never skip: zażółć 日本語 🚀\n\n  - "quoted", \\n, %s, :key, $HOME\n\tand a tab'


class HookedPiWriter(PiWriter):
    """pi with Oko's hook, which marks each typed prompt."""

    def add_user_message(self, text):
        self.record("custom", customType="oko-interactive", data={"timestamp": int((self.now + 1) * 1000)})
        return super().add_user_message(text)


WRITER_CLASSES = (ClaudeWriter, CodexWriter, OmpWriter, HookedPiWriter)


class Ledger:
    def __init__(self, oko, url=None):
        self.oko, self.url = oko, url
        if url:
            oko.env["OKO_DATABASE_URL"] = url

    def create_session(self, *texts, writer=ClaudeWriter, **options):
        """Saves a transcript with `texts` as operator messages, by default outside any repository."""
        defaults = {"now": time.time() - 100, "cwd": str(self.oko.project)}
        transcript = writer(self.oko.home, **defaults | options)
        for text in texts:
            transcript.add_user_message(text).add_answer("Noted.")
        return transcript.save()

    def create_rule(self, text=RULE_TEXT, **options):
        """Creates a session whose only message is a stored rule."""
        transcript = self.create_session(text, **options)
        self.oko.get_output(
            "tasks", "kind", transcript.session, 1, "rule", "--by", transcript.session, "--sweep"
        )
        return transcript

    def record_unstored_rule(self, session, number, *options):
        """Records a reading without its message, as version 0.1.0 did with no service."""
        self.oko.get_output("tasks", "kind", session, number, "rule", *options)
        self.execute_sql("DELETE FROM oko_messages WHERE session = ? AND number = ?", session, number)

    def list_rules(self, *scope):
        return self.oko.get_json("tasks", "rules", *(scope or ["--all"]))["rules"]

    def list_rule_texts(self, *scope):
        return [rule["text"] for rule in self.list_rules(*scope)]

    def get_task_map(self, session):
        return self.oko.get_json("tasks", "map", "--session", session)["sessions"][0]["messages"]

    def run_expecting_refusal(self, *arguments):
        """Asserts that `oko tasks` exits with 1 and an empty stdout, and returns its stderr."""
        result = self.oko.run("tasks", *arguments)
        assert (result.returncode, result.stdout) == (1, ""), result
        return result.stderr

    def execute_sql(self, statement, *values):
        if self.url:
            connection, statement = psycopg.connect(self.url, autocommit=True), statement.replace("?", "%s")
        else:
            connection = sqlite3.connect(
                self.oko.state / "ledger.db", timeout=TIMEOUT_SECONDS, isolation_level=None
            )
        with closing(connection):
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else None


def run_hook(oko, harness="claude", *, env=None, part=None, **event):
    """Returns the context that `oko hooks run` adds to a session."""
    event = {"hook_event_name": "SessionStart", "session_id": "new-session", "cwd": str(oko.project), **event}
    read_fd, write_fd = os.pipe()  # written first, because the hook waits only 1 s for its event
    with open(write_fd, "w") as pipe:
        json.dump(event, pipe)
    with open(read_fd) as stdin:
        options = ("--part", part) if part else ()
        output = oko.get_output("hooks", "run", "--harness", harness, *options, stdin=stdin, env=env)
    return json.loads(output).get("hookSpecificOutput", {}).get("additionalContext")
