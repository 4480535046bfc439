"""A long history, written directly into the registers and the ledger of a home whose service is down."""

import json
import random
import sqlite3
import uuid
from contextlib import closing

import psycopg

from oko.core.fingerprints import compute_fingerprint
from oko.core.times import format_time
from oko.io.storage.checksums import compute_checksum

MESSAGE_TEXT = "Fix the failing test in the parser, then report.\n" * 40  # 2 KB
_HISTORY_DAYS = 90
_SAMPLE_WORDS = "build test push branch parser release review never always fix the a of with before after"


def fill_registers(oko, sessions, instruction_count):
    """All records belong to `sessions`. A defect has ten instructions; every tenth defect is open."""
    defect_count = instruction_count // 10
    session = f"json_extract(:sessions, '$[' || (n % {len(sessions)}) || ']')"
    timestamp = (
        f"strftime('%Y-%m-%dT%H:%M:%fZ', 'now', "
        f"'-' || ({_HISTORY_DAYS}.0 * (:count - n) / :count) || ' days')"
    )
    defect, operator = "(n - 1) / 10 + 1", "'operator'"
    audit_fields = {"recorded_by": operator, "recorded_at": timestamp}
    with closing(sqlite3.connect(oko.state / "oko.db")) as db, db:

        def insert_rows(table, row_count, **values):
            db.execute(
                "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count)"
                f" INSERT INTO {table} ({json.dumps(list(values))[1:-1]})"
                f" SELECT {', '.join(map(str, values.values()))} FROM numbers",
                {"count": row_count, "sessions": json.dumps(sessions), "text": MESSAGE_TEXT},
            )

        (delivery_count,) = db.execute(
            "SELECT count(*) FROM deliveries"
        ).fetchone()  # so far, one delivery per send
        state = "iif(n % 10, 'closed', 'open')"
        insert_rows(
            "defects",
            defect_count,
            id="n",
            state=state,
            title="'Defect ' || n",
            changed_at=timestamp,
            **audit_fields,
        )
        send_columns = {"text": ":text", "submit": 1, "intervention": "'message'"}
        insert_rows(
            "sends",
            defect_count,
            id=f"{delivery_count} + n",
            sender=operator,
            defect="n",
            at=timestamp,
            **send_columns,
        )
        # `doctor` verifies the fingerprint. The opening makes it differ from those of the measured sends.
        fingerprint = compute_fingerprint(f"Earlier: {MESSAGE_TEXT}")
        proof_columns = {
            "opening": "'Earlier: '",
            "fingerprint": f"'{fingerprint}'",
            "coordinate": 0,
            "number": "-n",
        }
        delivery_columns = {"instructs": 1, "delivery": "'submitted'", "stage": "'done'", **proof_columns}
        insert_rows(
            "deliveries",
            instruction_count,
            id=f"{delivery_count} + n",
            send=f"{delivery_count} + {defect}",
            session=session,
            **delivery_columns,
        )
        state = "iif(n % 7, 'acted', 'pending')"
        insert_rows(
            "instructions",
            instruction_count,
            delivery=f"{delivery_count} + n",
            session=session,
            defect=defect,
            state=state,
        )
        error = {
            "repo": "'/repo'",
            "commit": "hex(n)",
            "file": "'x.c'",
            "line": "n",
            "message": "'undeclared'",
        }
        attribution_columns = {"identity": "hex(randomblob(40))", "candidates": "'{}'", "session": session}
        insert_rows(
            "marks",
            defect_count,
            kind="iif(n % 3, 'error', 'credit')",
            **error,
            **attribution_columns,
            **audit_fields,
        )
        insert_rows("claims", defect_count, session=session, defect="n", at=timestamp)
        sign = {"sign": "'looping'", "occasion": "n", "evidence": "'the same call, 5 times'"}
        insert_rows("signs", defect_count, session=session, at=timestamp, **sign)
        blocker = {
            "item": "'the tests'",
            "waits_on": "'D' || n",
            "state": "'cleared'",
            "cleared_at": timestamp,
        }
        insert_rows("blockers", defect_count, session=session, recorded_by=operator, at=timestamp, **blocker)


def fill_ledger(oko, message_count, rule_count, url=None):
    """Each message has a reading. A session has one rule, and sessions' rows are interleaved."""
    for index, table in enumerate(("oko_messages", "oko_readings")):
        rows = (pair[index] for pair in _generate_message_rows(message_count, rule_count))
        if url:
            with psycopg.connect(url) as db, db.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        else:
            with closing(sqlite3.connect(oko.state / "ledger.db")) as db, db:
                db.execute("PRAGMA cache_size = -500000")
                db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * (7, 14)[index])})", rows)


def _generate_message_rows(message_count, rule_count):
    rng, words = random.Random(message_count), _SAMPLE_WORDS.split()
    sessions = [str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(rule_count)]
    texts = [" ".join(rng.choices(words, k=rng.randint(5, 60))) for _ in range(5000)]
    rule_numbers = {session: rng.randint(1, message_count // rule_count) for session in sessions}
    for number in range(1, message_count // rule_count + 1):
        timestamp = format_time(1_767_254_400 + 60 * number)
        for session in sessions:
            text = rng.choice(texts)
            data = text.encode()
            is_rule = rule_numbers[session] == number
            kind, state, scope = ("rule", "standing", "global") if is_rule else ("other", None, None)
            yield (
                (session, number, session, timestamp, data, f"/srv/{session[:1]}", compute_checksum(data)),
                (
                    session,
                    number,
                    session,
                    timestamp,
                    text[:100],
                    kind,
                    "model",
                    timestamp,
                    state,
                    None,
                    None,
                    scope,
                    None,
                    compute_checksum(text[:100].encode()),
                ),
            )
